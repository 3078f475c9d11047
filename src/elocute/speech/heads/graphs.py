"""An encoder as an exported graph, with whatever a head adds to its frames."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from elocute.data.tokenizers.base import BLANK
from elocute.runtime.errors import ElocuteError
from elocute.speech.model import SpeechModel
from elocute.task.graph import BATCH_AXIS, Axes, Function, Graph, sample_lengths

Projection = Callable[[Any, Tensor], Any]  # the model and its encoder's frames -> some outputs


class SherpaModel(NamedTuple):
    """What sherpa-onnx loads."""

    constructor: str  # a method of its recogniser, such as `from_transducer`
    graphs: Mapping[str, Graph]  # by that method's keywords
    features: str = "kaldi"  # the `sherpa_features` that the front end must have
    options: Mapping[str, Any] | None = None  # that method's others, if not the rate and the bins
    tokens: Sequence[str] = ()  # the lines of tokens.txt, if they are not the usual ones
    tokens_a_second: int | None = None  # at which it cuts a transcript off
    can_stream: bool = True  # if the encoder does
    has_our_features: bool = True  # and not just similar ones


def refusal(runtime: str, reason: str) -> ElocuteError:
    return ElocuteError(f"{runtime} cannot hold this model: {reason}. Use --format onnx")


def sherpa_refusal(reason: str) -> ElocuteError:
    return refusal("sherpa-onnx", reason)


def as_blank(scores: Tensor, specials: Collection[int]) -> Tensor:
    """sherpa-onnx would print tokens such as <unk>, so blank takes their place where they win."""
    if set(specials) <= {BLANK}:
        return scores
    ids = torch.arange(scores.shape[-1])
    is_special = torch.tensor([id_ in specials for id_ in range(scores.shape[-1])])
    blank = scores[..., [BLANK, *specials]].amax(-1, keepdim=True)
    # Not a huge negative constant, which would widen the tolerance of the comparison with PyTorch.
    lowest = scores.amin(-1, keepdim=True)
    return torch.where(ids == BLANK, blank, torch.where(is_special, lowest, scores))


def sample_features(model: SpeechModel, batch: int, frames: int) -> Tensor:
    normalizer = model.encoder.normalizer
    return normalizer.mean + normalizer.deviation * torch.randn(batch, frames, model.frontend.bins)


def per_frame(output: str) -> dict[str, Axes]:
    return {output: {0: "batch", 1: "encoded"}, f"{output}_lens": BATCH_AXIS}


def encoder_graph(
    model: SpeechModel, name: str, outputs: dict[str, Axes], project: Projection
) -> Graph:
    """For whole utterances. The last of its outputs is the frames' lengths."""

    def encode(model: SpeechModel, features: Tensor, lengths: Tensor) -> tuple[Tensor, ...]:
        frames, lengths = model.encoder(features, lengths)
        projected = project(model, frames)
        return (projected, lengths) if isinstance(projected, Tensor) else (*projected, lengths)

    def sample(batch: int, length: int) -> tuple[Tensor, Tensor]:
        return sample_features(model, batch, 5 * length), sample_lengths(batch, 5 * length)

    return Graph(
        name,
        Function(model, encode),
        {"x": {0: "batch", 1: "frames"}, "x_lens": BATCH_AXIS},
        outputs,
        sample,
        is_recurrent=model.encoder.is_recurrent,
    )
