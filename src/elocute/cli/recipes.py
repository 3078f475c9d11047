import json

from elocute.cli import options
from elocute.run.recipes import recipes


def command(as_json: options.Json = False) -> None:
    """List the recipes, and what each is for."""
    descriptions = recipes()
    if as_json:
        print(json.dumps(descriptions))
        return
    width = max(map(len, descriptions))
    for name, description in descriptions.items():
        print(f"{name:<{width}}  {description}")
