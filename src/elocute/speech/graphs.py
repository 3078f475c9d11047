"""An encoder as an exported graph, with whatever a head adds to its frames."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from elocute.errors import ElocuteError
from elocute.speech.model import SpeechModel
from elocute.task.graph import BATCH_AXIS, Function, Graph, sample_lengths

Projection = Callable[[Any, Tensor], Tensor]  # the model and its encoder's frames -> the output


class SherpaModel(NamedTuple):
    """What sherpa-onnx loads."""

    constructor: str  # a method of its recogniser, such as `from_transducer`
    graphs: Mapping[str, Graph]  # by that method's keywords
    features: str = "kaldi"  # the kind that it computes, or that the graphs hold
    options: Mapping[str, Any] | None = None  # that method's others, if not the rate and the bins
    tokens: Sequence[str] = ()  # the lines of tokens.txt, if they are not the usual ones
    tokens_a_second: int | None = None  # at which it cuts a transcript off


def sherpa_refusal(reason: str) -> ElocuteError:
    return ElocuteError(f"sherpa-onnx cannot hold this model: {reason}. Use --format onnx")


def sample_features(model: SpeechModel, batch: int, frames: int) -> Tensor:
    normalizer = model.encoder.normalizer
    return normalizer.mean + normalizer.deviation * torch.randn(batch, frames, model.frontend.bins)


def encoder_graph(model: SpeechModel, name: str, output: str, project: Projection) -> Graph:
    """For whole utterances."""

    def encode(model: SpeechModel, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        frames, lengths = model.encoder(features, lengths)
        return project(model, frames), lengths

    def sample(batch: int, length: int) -> tuple[Tensor, Tensor]:
        return sample_features(model, batch, 5 * length), sample_lengths(batch, 5 * length)

    return Graph(
        name,
        Function(model, encode),
        {"x": {0: "batch", 1: "frames"}, "x_lens": BATCH_AXIS},
        {output: {0: "batch", 1: "encoded"}, f"{output}_lens": BATCH_AXIS},
        sample,
        is_recurrent=model.encoder.is_recurrent,
    )
