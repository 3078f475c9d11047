import json

from elocute.cli import options
from elocute.runtime.lifetime import importing


def command(plugins: options.Plugins = None) -> None:
    """Print the JSON schema of a config file, for editors."""
    with importing():
        from elocute.api.schema import schema

    print(json.dumps(schema(), indent=2))
