import enum
from pathlib import Path
from typing import Annotated

from typer import Option

from elocute.cli import options


class Format(enum.StrEnum):
    onnx = "onnx"
    sherpa_onnx = "sherpa-onnx"
    litert = "litert"
    hf = "hf"


class Quantization(enum.StrEnum):
    int8 = "int8"


def command(
    run: options.Run,
    kind: Annotated[Format, Option("--format", help="The runtime to export for.")],
    out: Annotated[Path, Option(metavar="DIR", help="The folder to write.")],
    quantize: Annotated[Quantization | None, Option(help="Store the weights so.")] = None,
    seconds: Annotated[
        float | None,
        Option(min=0.1, max=600, help="litert: the audio input's length. [default: 5]"),
    ] = None,
    checkpoint: options.Checkpoint = "last",
    average: options.Average = 1,
    task: options.TaskName = None,
) -> None:
    """Write a model for another runtime, run it there, and compare it with PyTorch."""
    from elocute.export import export
    from elocute.jobs.loading import load

    model = load(run, checkpoint=checkpoint, average=average, task=task)
    print(export(model, kind.value, out, bool(quantize), seconds))
