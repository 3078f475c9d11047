"""A CTC recogniser as one exported graph, from features to log-probabilities."""

from typing import Any, cast

import torch
from torch import Tensor

from elocute.speech.encoder import Chunking, ConformerCaches
from elocute.speech.heads import graphs
from elocute.speech.heads.graphs import SherpaModel, encoder_graph, per_frame, sample_features
from elocute.speech.model import SpeechModel
from elocute.task.graph import BATCH_AXIS, Axes, Function, Graph

_SECOND_AXIS: Axes = {1: "batch"}
# The state of a Zipformer with one layer, in sherpa-onnx's order.
_ZIPFORMER_STATE = {
    "cached_attn": _SECOND_AXIS,
    "unused_nonlin_attn": _SECOND_AXIS,
    "unused_val1": _SECOND_AXIS,
    "unused_val2": _SECOND_AXIS,
    "cached_conv": BATCH_AXIS,
    "unused_conv2": BATCH_AXIS,
    "unused_embed": BATCH_AXIS,
    "processed_lens": BATCH_AXIS,
}


def _log_probs(model: Any, frames: Tensor) -> Tensor:
    return model.ctc(frames).log_softmax(2)


def _without_specials(model: Any, frames: Tensor) -> Tensor:
    return graphs.as_blank(_log_probs(model, frames), model.tokenizer.special_ids())


def onnx_graph(model: SpeechModel) -> Graph:
    return encoder_graph(model, "model", per_frame("log_probs"), _log_probs)


def _streaming_graph(model: SpeechModel) -> Graph:
    """Of sherpa-onnx's streaming CTC models, only the Zipformer has Kaldi's features and batches.

    So the Conformer poses as one Zipformer layer, two of whose caches hold those of all its blocks.
    """
    window, shift, _ = cast(Chunking, model.encoder.chunking)
    layers, left_frames, kernel_size = cast(ConformerCaches, model.encoder.caches)
    width = model.encoder.width
    convolution_frames = layers * (kernel_size - 1)

    def step(model: Any, features: Tensor, *tensors: Tensor) -> tuple[Tensor, ...]:
        state = dict(zip(_ZIPFORMER_STATE, tensors, strict=True))
        frames, attention, convolution, state["processed_lens"] = model.encoder.step(
            model.encoder.normalizer.by_training_set(features),
            state["cached_attn"].unflatten(2, (layers, -1)).permute(2, 0, 1, 3),
            state["cached_conv"].unflatten(2, (layers, -1)).permute(2, 3, 0, 1),
            state["processed_lens"],
        )
        state["cached_attn"] = attention.permute(1, 2, 0, 3).flatten(2)
        state["cached_conv"] = convolution.permute(2, 3, 0, 1).flatten(2)
        return _without_specials(model, frames), *state.values()

    def sample(batch: int, _: int) -> tuple[Tensor, ...]:
        shapes = [
            (left_frames, batch, layers * width),
            (1, batch, left_frames, 3 * width // 4),
            (left_frames, batch, 1),
            (left_frames, batch, 1),
            (batch, width, convolution_frames),
            (batch, width, convolution_frames),
            (batch, 128, 3, 19),
        ]
        features = sample_features(model, batch, window)
        return features, *map(torch.randn, shapes), shift * torch.arange(batch)

    return Graph(
        "model",
        Function(model, step),
        {"x": BATCH_AXIS} | _ZIPFORMER_STATE,
        {"log_probs": BATCH_AXIS} | {f"new_{name}": x for name, x in _ZIPFORMER_STATE.items()},
        sample,
        metadata={
            "model_type": "zipformer2",
            "T": window,
            "decode_chunk_len": shift,
            "num_encoder_layers": 1,
            "num_heads": 1,
            "left_context_len": left_frames,
            "query_head_dims": layers * width,
            "value_head_dims": 1,
            "encoder_dims": width,
            "cnn_module_kernels": 2 * convolution_frames,
        },
    )


def _with_blank_last(model: Any, frames: Tensor) -> Tensor:
    return graphs.blank_last(_without_specials(model, frames))


def sherpa_model(model: Any, streaming: bool) -> SherpaModel:
    if graphs.has_nemo_features(model):
        outputs = {"log_probs": {0: "batch", 1: "encoded"}, "out_lens": BATCH_AXIS}
        metadata = {"model_type": "EncDecCTCModelBPE", "vocab_size": len(model.tokenizer)}
        graph = encoder_graph(model, "model", outputs, _with_blank_last, **metadata)
        return graphs.as_nemo_model(model, "from_nemo_ctc", graph)
    if streaming:
        chunking = model.encoder.chunking
        return SherpaModel("from_zipformer2_ctc", [_streaming_graph(model)], chunking=chunking)
    outputs = per_frame("log_probs")
    graph = encoder_graph(model, "model", outputs, _without_specials, model_type="zipformer2_ctc")
    return SherpaModel("from_zipformer_ctc", [graph])
