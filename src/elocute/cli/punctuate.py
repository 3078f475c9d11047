from typer import Context

from elocute.cli import options
from elocute.cli.inputs import results_of, with_piped
from elocute.runtime.messages import show


def command(context: Context, run: options.Model, texts: options.Texts) -> None:
    """Restore the punctuation and the capitals of texts."""
    model = options.model_with(context, run, "punctuate", "a model of the recipe punctuation")
    for _, written in results_of(model.punctuate, with_piped(texts)):
        show(written)
