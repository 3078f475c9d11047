from elocute.cli import options
from elocute.runtime.messages import show_json


def command(
    model: options.Model,
    as_json: options.Json = False,
    plugins: options.Plugins = None,
) -> None:
    """Say what a model is, how large, and how far it has trained."""
    from elocute.api.info import describe, info

    facts = info(model)
    if as_json:
        show_json(facts)
    else:
        print(describe(facts))
