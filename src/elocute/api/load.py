"""Loads a model."""

from pathlib import Path

from torch import nn
from typing_extensions import TypeVar

from elocute.run import loading
from elocute.runtime.errors import ElocuteError

Model = TypeVar("Model", bound=nn.Module, default=nn.Module)


def load(
    run: str | Path,
    *,
    device: str = "cpu",
    checkpoint: str | int = "last",
    average: int = 1,
    task: str | None = None,
    precision: str = "auto",
    language: str | None = None,
    kind: type[Model] = nn.Module,  # type: ignore[assignment]
) -> Model:
    """A model in eval mode. A run gives the moving average of its weights, if it kept one.

    Args:
        run: a run's folder, another program's checkpoint, or a hub name such as
            "openai/whisper-base", which may end in "@revision".
        device: "cpu", "cuda", ..., or "auto".
        checkpoint: "last", "best", or a step.
        average: how many checkpoints to average, going back from that one (or down from the best).
        task: which task's model, if the run has several.
        precision: of a speech model: "fp32", "fp16", "bf16" or "int8". On a GPU, "auto" is fp16
            for Whisper, wav2vec2 and w2v-BERT, and bf16 for others if the GPU has it. Otherwise it
            is fp32.
        language: for MMS, whose weights differ by language: which to load, such as "fra".
        kind: the class that you expect, such as `elocute.Recognizer`. A model of another class is
            refused, and editors and type checkers know the result's methods.

    Returns:
        An `nn.Module` of the task's own class, such as a `Recognizer`.
    """
    model = loading.load(run, device, checkpoint, average, task, precision, language)
    if not isinstance(model, kind):
        raise ElocuteError(f"{run} is a {type(model).__name__}, and not a {kind.__name__}")
    return model
