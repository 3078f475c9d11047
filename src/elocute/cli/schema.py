import json

from elocute.cli import options


def command(plugins: options.Plugins = None) -> None:
    """Print the JSON schema of a config file, for editors."""
    from elocute.api.schema import schema

    print(json.dumps(schema(), indent=2))
