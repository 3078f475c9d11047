"""What sherpa-onnx asks of NeMo's models: features before frames, and blank as the last token.

For those models it computes Slaney's filters on Kaldi's frames, and then normalises each bin. That
is near enough to NeMo's own features. For Kaldi's, we ask for many narrow bins, and mix them.
"""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor

from elocute.data.tokenizers.base import BLANK
from elocute.speech.filterbank import slaney_filters
from elocute.speech.heads.graphs import SherpaModel, sherpa_refusal
from elocute.speech.model import SpeechModel
from elocute.task.graph import BATCH_AXIS, Axes, Function, Graph, sample_lengths

_MOST_BINS = 180
_MOST_SPREAD = 20  # of the filters' peaks; too narrow a filter falls between the FFT's frequencies
_MIXING_ROUNDS = 500


def has_its_features(model: SpeechModel) -> bool:
    """Then this is the only contract that sherpa-onnx can run the model under."""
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


def encoder_graph(
    model: SpeechModel,
    name: str,
    project: Callable[[Tensor], Tensor],
    output: dict[str, Axes],
    **metadata: Any,
) -> Graph:
    frontend = model.frontend
    mixing = _mixing(frontend) if frontend.sherpa_features == "kaldi" else None
    bins = frontend.bins if mixing is None else len(mixing)

    def encode(model: SpeechModel, features: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        features = features.mT
        if mixing is not None:
            features = (features.exp() @ mixing).clamp_min(torch.finfo(torch.float32).eps).log()
        frames, lengths = model.encoder(features, lengths)
        return project(frames), lengths

    def sample(batch: int, length: int) -> tuple[Tensor, Tensor]:
        return torch.randn(batch, bins, 5 * length), sample_lengths(batch, 5 * length)

    return Graph(
        name,
        Function(model, encode),
        {"x": {0: "batch", 2: "frames"}, "x_lens": BATCH_AXIS},
        output | {"out_lens": BATCH_AXIS},
        sample,
        is_recurrent=model.encoder.is_recurrent,
        metadata={
            "feat_dim": bins,
            "normalize_type": "per_feature" if mixing is None else "",
            "subsampling_factor": model.encoder.stride,
            **metadata,
        },
    )


def sherpa_model(
    model: Any, constructor: str, graphs: Mapping[str, Graph], **options: Any
) -> SherpaModel:
    frontend, rate = model.frontend, model.sample_rate
    usual_frames = rate * 25 // 1000, rate * 10 // 1000
    if has_its_features(model) and (frontend.frame_size, frontend.hop) != usual_frames:
        raise sherpa_refusal("it takes frames of 25 ms every 10 ms only")
    pieces = model.tokenizer.pieces()
    tokens = [*pieces[BLANK + 1 :], pieces[BLANK]]
    bins = next(iter(graphs.values())).metadata["feat_dim"]
    return SherpaModel(
        constructor,
        graphs,
        features="nemo" if has_its_features(model) else "kaldi",
        options={"sample_rate": rate, "feature_dim": bins, **options},
        tokens=[f"{piece} {id_}" for id_, piece in enumerate(tokens)],
        can_stream=False,
        has_our_features=False,
    )
