from typing import Annotated

from typer import Argument

from elocute.cli import options
from elocute.messages import show, show_json


def command(
    run: options.Model,
    inputs: Annotated[list[str], Argument(metavar="INPUT...", help="Texts, or recordings.")],
    as_json: options.Json = False,
    checkpoint: options.Checkpoint = "last",
    average: options.Average = 1,
    task: options.TaskName = None,
    device: options.Device = "auto",
    plugins: options.Plugins = None,
) -> None:
    """Label texts or audio files."""
    from elocute.cli.inputs import results_of
    from elocute.data.listing import recordings_at
    from elocute.run.loading import expect_method, load

    model = load(run, device=device, checkpoint=checkpoint, average=average, task=task)
    expect_method(model, "classify", "classify", "a classifier")
    if hasattr(model, "sample_rate"):
        inputs = recordings_at(inputs)
    for given, (label, scores) in results_of(model.classify, inputs):
        if as_json:
            show_json({"input": given, "label": label, "scores": scores})
        else:
            show(f"{label}\t{scores[label]:.1%}\t{given}")
