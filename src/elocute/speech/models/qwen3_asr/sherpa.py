"""A Qwen3-ASR as sherpa-onnx wants it."""

from typing import Any

import torch
from torch import Tensor

from elocute.speech.heads.graphs import SherpaModel, sherpa_refusal
from elocute.speech.heads.llm.graphs import decoder_graph
from elocute.speech.models.qwen3_asr.exporter import is_as_published
from elocute.speech.models.qwen3_asr.tokenizer import AUDIO_PAD
from elocute.task.graph import Function, Graph

_BINS = 128
# Enough for 40 s of audio and their transcript. Its own defaults would cut both short.
_OPTIONS = {"max_total_len": 1024, "max_new_tokens": 448}


def _encode(parts: Any, x: Tensor, is_real: Tensor) -> Tensor:
    """sherpa-onnx drops the last frames if they are zeros."""
    frames = parts.encoder.attend_padded(x, is_real)
    return parts.projector.project(frames) * is_real[:, :, None]


def sherpa_model(model: Any, head: Any) -> SherpaModel | None:
    if head.kind != "llm":
        return None
    if not is_as_published(model, head) or model.frontend.bins != _BINS:
        raise sherpa_refusal("its only such language model is Qwen3-ASR's own")

    def features(_: int, length: int) -> tuple[Tensor]:
        return (torch.rand(1, 9 * length, _BINS),)

    def embedded(_: int, length: int) -> tuple[Tensor, Tensor]:
        is_real = torch.arange(4 * length)[None] < 3 * length
        return torch.randn(1, 4 * length, model.encoder.width), is_real

    by_frame = {1: "encoded"}
    convolutions = Graph(
        "conv_frontend",
        Function(model.encoder, lambda encoder, x: encoder.embed_padded(x)),
        {"features": {1: "frames"}},
        {"x": by_frame},
        features,
        is_quantizable=False,
    )
    parts = torch.nn.ModuleDict({"encoder": model.encoder, "projector": model.projector})
    inputs = {"x": by_frame, "is_real": by_frame}
    encoder = Graph("encoder", Function(parts, _encode), inputs, {"audio": by_frame}, embedded)
    decoder = decoder_graph(model, head.prompt_format, model.tokenizer.steering_row(AUDIO_PAD))
    return SherpaModel(
        "from_qwen3_asr",
        [convolutions, encoder, decoder],
        features="whisper",
        options=_OPTIONS,
        tokenizer_files=model.tokenizer.files(),
    )
