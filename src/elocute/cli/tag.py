from typer import Context

from elocute.cli import options
from elocute.cli.inputs import results_of, with_piped
from elocute.runtime.messages import show, show_json


def command(
    context: Context, run: options.Model, texts: options.Texts, as_json: options.Json = False
) -> None:
    """Find the entities in texts."""
    model = options.model_with(context, run, "tag", "a tagger")
    for text, entities in results_of(model.tag, with_piped(texts)):
        if as_json:
            show_json({"text": text, "entities": [entity._asdict() for entity in entities]})
        else:
            show("\n  ".join([text, *(f"{x.label}\t{x.score:.1%}\t{x.text}" for x in entities)]))
