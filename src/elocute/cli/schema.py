import json


def command() -> None:
    """Print the JSON schema of a config file, for editors."""
    from elocute.config.json_schema import json_schema

    print(json.dumps(json_schema(), indent=2))
