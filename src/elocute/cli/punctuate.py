from typer import Context

from elocute.cli import options
from elocute.runtime.messages import show


def command(
    context: Context,
    run: options.Model,
    texts: options.Texts,
    checkpoint: options.Checkpoint = "last",
    average: options.Average = 1,
    task: options.TaskName = None,
    device: options.Device = "auto",
    plugins: options.Plugins = None,
) -> None:
    """Restore the punctuation and the capitals of texts."""
    from elocute.cli.inputs import results_of, with_piped
    from elocute.task.origin import expect_method

    model = options.model_of(context, run)
    expect_method(model, "punctuate", "punctuate", "a model of the recipe punctuation")
    for _, written in results_of(model.punctuate, with_piped(texts)):
        show(written)
