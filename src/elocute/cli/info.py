import json

from elocute.cli import options


def command(
    model: options.Model,
    as_json: options.Json = False,
    plugins: options.Plugins = None,
) -> None:
    """Say what a model is, how large, and how far it has trained."""
    from elocute.run.describing import describe, info

    facts = info(model)
    print(json.dumps(facts) if as_json else describe(facts))
