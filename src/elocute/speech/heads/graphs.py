"""An encoder as an exported graph, with whatever a head adds to its frames."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from elocute.data.tokenizers.base import BLANK
from elocute.runtime.errors import ElocuteError
from elocute.speech.encoder import Chunking
from elocute.speech.filterbank import slaney_filters
from elocute.speech.model import SpeechModel
from elocute.task.graph import BATCH_AXIS, Axes, Function, Graph, sample_lengths

Projection = Callable[[Any, Tensor], Any]  # the model and its encoder's frames -> some outputs
_MOST_BINS = 180
_MOST_SPREAD = 20  # of the filters' peaks; too narrow a filter falls between the FFT's frequencies
_MIXING_ROUNDS = 500


class SherpaModel(NamedTuple):
    """What sherpa-onnx loads."""

    constructor: str  # a method of its recogniser, such as `from_transducer`
    graphs: Sequence[Graph]  # each is named after its keyword in that method
    features: str = "kaldi"  # the `sherpa_features` that the front end must have
    options: Mapping[str, Any] | None = None  # that method's others, if not the rate and the bins
    tokens: Sequence[str] = ()  # the lines of tokens.txt, if they are not the usual ones
    tokens_a_second: int | None = None  # at which it cuts a transcript off
    has_our_features: bool = True  # and not just similar ones
    chunking: Chunking | None = None  # None if it is for the offline recogniser
    tail_frames: int = 3  # of silence, beyond a window, that bring out a stream's last word
    tokenizer_files: Mapping[str, str] | None = None  # of a folder that it takes for tokens.txt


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
    model: SpeechModel, name: str, outputs: dict[str, Axes], project: Projection, **metadata: Any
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
        metadata=metadata,
    )


def has_nemo_features(model: SpeechModel) -> bool:
    """Then sherpa-onnx can run it only under its contract for NeMo's models."""
    return model.frontend.sherpa_features == "nemo"


def blank_last(scores: Tensor) -> Tensor:
    return torch.cat([scores[..., BLANK + 1 :], scores[..., : BLANK + 1]], -1)


def _mixing(frontend: Any) -> Tensor:
    """[narrow bins, bins]: the least-squares mixture of sherpa-onnx's filters, none negative."""
    sizes = frontend.fft_size, frontend.sample_rate, frontend.top_hertz
    banks = (slaney_filters(bins, *sizes).double() for bins in range(_MOST_BINS, 0, -1))
    theirs = next(bank for bank in banks if bank.amax(0).min() > bank.max() / _MOST_SPREAD)
    gram = theirs.T @ theirs
    weights = wanted = theirs.T @ frontend.filters.double()
    for _ in range(_MIXING_ROUNDS):  # Lee and Seung's rule
        weights = weights * wanted / (gram @ weights).clamp_min(1e-30)
    return weights.float()


def _for_nemo_features(model: SpeechModel, encoder: Graph) -> Graph:
    """sherpa-onnx gives NeMo's models the bins before the frames.

    It computes Slaney's filters on Kaldi's frames, and normalises each bin. That is near enough to
    NeMo's own features. For Kaldi's, we ask for many narrow bins, and mix them.
    """
    mixing = _mixing(model.frontend) if model.frontend.sherpa_features == "kaldi" else None
    bins = model.frontend.bins if mixing is None else len(mixing)

    def encode(plain: Function, features: Tensor, lengths: Tensor) -> tuple[Tensor, ...]:
        features = features.mT
        if mixing is not None:
            features = (features.exp() @ mixing).clamp_min(torch.finfo(torch.float32).eps).log()
        return plain(features, lengths)

    def sample(batch: int, length: int) -> tuple[Tensor, Tensor]:
        return torch.randn(batch, bins, 5 * length), sample_lengths(batch, 5 * length)

    inputs = encoder.inputs | {"x": {0: "batch", 2: "frames"}}
    metadata = {
        "feat_dim": bins,
        "normalize_type": "per_feature" if mixing is None else "",
        "subsampling_factor": model.encoder.stride,
        **encoder.metadata,
    }
    module = Function(encoder.module, encode)
    return encoder._replace(module=module, inputs=inputs, sample=sample, metadata=metadata)


def check_streams(normalize: str, left_frames: int, kernel_size: int) -> None:
    if normalize not in ("global", "none"):
        raise sherpa_refusal("a stream has no statistics of its own")
    if min(left_frames, kernel_size - 1) < 1:
        raise sherpa_refusal("its caches cannot be empty")


def check_usual_frames(frontend: Any) -> None:
    rate = frontend.sample_rate
    if (frontend.frame_size, frontend.hop) != (rate * 25 // 1000, rate * 10 // 1000):
        raise sherpa_refusal("it takes frames of 25 ms every 10 ms only")


def tokens_with_blank_last(model: Any) -> list[str]:
    """The lines of `tokens.txt`."""
    pieces = model.tokenizer.pieces()
    return [f"{piece} {id_}" for id_, piece in enumerate([*pieces[BLANK + 1 :], pieces[BLANK]])]


def as_nemo_model(
    model: Any, constructor: str, encoder: Graph, *others: Graph, **options: Any
) -> SherpaModel:
    """Under sherpa-onnx's contract for NeMo's models. `encoder` is an `encoder_graph`."""
    rate = model.sample_rate
    if has_nemo_features(model):
        check_usual_frames(model.frontend)
    encoder = _for_nemo_features(model, encoder)
    return SherpaModel(
        constructor,
        [encoder, *others],
        features="nemo" if has_nemo_features(model) else "kaldi",
        options={"sample_rate": rate, "feature_dim": encoder.metadata["feat_dim"], **options},
        tokens=tokens_with_blank_last(model),
        has_our_features=False,
    )
