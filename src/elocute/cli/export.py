import enum
from pathlib import Path
from typing import Annotated

from typer import Context, Option

from elocute.cli import options
from elocute.config.components import EXPORTERS
from elocute.runtime.messages import show

_FORMATS = ", ".join(EXPORTERS.built_in_names())


class Quantization(enum.StrEnum):
    int8 = "int8"
    int8_static = "int8-static"
    float16 = "float16"
    q8_0 = "q8_0"
    q5_1 = "q5_1"
    q5_0 = "q5_0"
    q4_1 = "q4_1"
    q4_0 = "q4_0"


def command(
    context: Context,
    run: options.Model,
    kind: Annotated[
        str, Option("--format", metavar="FORMAT", help=f"One of: {_FORMATS}; or a plugin's.")
    ],
    out: Annotated[Path, Option(metavar="DIR", help="The folder to write.")],
    quantize: Annotated[
        Quantization | None,
        Option(
            metavar="TYPE",
            help="Store the weights as int8 or float16. litert and mediapipe also take "
            "int8-static, and ggml takes q8_0, q5_1, q5_0, q4_1 and q4_0.",
        ),
    ] = None,
    seconds: Annotated[
        float | None,
        Option(min=0.1, max=600, help="litert, mediapipe: the audio input's length. [default: 5]"),
    ] = None,
    license: Annotated[
        str | None, Option(metavar="NAME", help="For the model card, such as apache-2.0.")
    ] = None,
    data: Annotated[
        list[Path] | None,
        Option(metavar="PATH", help="Score the export on this, and not on the validation data."),
    ] = None,
    allow_worse: Annotated[
        bool, Option("--allow-worse", help="Write it even if it is much worse than its model.")
    ] = False,
    head: options.Head = None,
    latency_ms: Annotated[
        int | None, Option(metavar="N", help="Nemotron: the length of a chunk, such as 160.")
    ] = None,
    language: Annotated[
        str | None, Option(metavar="CODE", help="MMS: which language's weights, such as fra.")
    ] = None,
    checkpoint: options.Checkpoint = "last",
    average: options.Average = 1,
    task: options.TaskName = None,
    overwrite: options.Overwrite = False,
    plugins: options.Plugins = None,
) -> None:
    """Write a model for another runtime, run it there, and compare it with PyTorch.

    The runtime's outputs are compared with PyTorch's on random inputs. In float32, they may differ
    by 0.2% of the outputs' range.

    Some exports are then scored beside the model, on validation data. Whisper in ggml, ctranslate2
    or, if it is tuned, in hf gets up to 100 utterances, or as few as 16 for a large model. The
    runtime uses the run's beam, and is told the language that the model heard. sherpa-onnx gets up
    to 200, with a greedy search; 20 of its transcripts are also compared with PyTorch's, and in
    int8 all of them. A quantised classifier with one label to an example gets up to 200. Of --data
    it takes up to 2,000 utterances, ignoring case and punctuation, or 200 examples for a
    classifier.

    An export is much worse than its model if all of these hold: its error rate is over 2 points
    higher, it makes over a quarter more errors, and the 95% interval of the rise is above zero. An
    utterance counts as 100% wrong at most. An export that is not scored is much worse only if its
    outputs are off by over half their size, which catches a ruined model but not a small loss.
    """
    from elocute.api.export import export

    written = export(
        options.model_of(context, run),
        kind,
        out,
        quantize=quantize,
        seconds=seconds,
        head=head,
        latency_ms=latency_ms,
        license=license,
        data=data or None,
        allow_worse=allow_worse,
        overwrite=overwrite,
    )
    show(written)
