"""A transducer's three exported graphs: the encoder, the predictor ("decoder") and the joiner."""

from typing import Any, cast

import torch
from torch import Tensor

from elocute.speech.encoders.base import Chunking, ConformerCaches
from elocute.speech.graphs import SherpaModel, encoder_graph, sample_features, sherpa_refusal
from elocute.speech.heads.transducer.joiner import Joiner
from elocute.speech.heads.transducer.predictors import Predictor, StatelessPredictor
from elocute.speech.model import SpeechModel
from elocute.task.graph import BATCH_AXIS, Function, Graph


def _projected(model: Any, frames: Tensor) -> Tensor:
    return model.joiner.from_encoder(frames)


def _stateless_graph(model: SpeechModel, context: int, classes: int) -> Graph:
    def predict(model: Any, tokens: Tensor) -> Tensor:
        return model.joiner.from_predictor(model.predictor.from_context(tokens))

    def sample(batch: int, _: int) -> tuple[Tensor]:
        tokens = torch.randint(classes, (batch, context))
        tokens[0] = -1  # as at the start of an utterance
        return (tokens,)

    outputs = {"decoder_out": BATCH_AXIS}
    return Graph("decoder", Function(model, predict), {"y": BATCH_AXIS}, outputs, sample)


def _recurrent_graph(model: SpeechModel, predictor: Predictor, classes: int) -> Graph:
    def step(model: Any, token: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
        predicted, state = model.predictor.step(token, state)
        return model.joiner.from_predictor(predicted), state

    def sample(batch: int, _: int) -> tuple[Tensor, Tensor]:
        token = torch.randint(classes, (batch,))
        return token, predictor.step(token, None)[1].contiguous()

    inputs = {"y": BATCH_AXIS, "state": BATCH_AXIS}
    outputs = {"decoder_out": BATCH_AXIS, "new_state": BATCH_AXIS}
    return Graph("decoder", Function(model, step), inputs, outputs, sample, is_recurrent=True)


def _joiner_graph(joiner: Joiner) -> Graph:
    width = joiner.output.in_features
    return Graph(
        "joiner",
        Function(joiner, lambda joiner, enc, pred: joiner(enc, pred)),
        {"encoder_out": BATCH_AXIS, "decoder_out": BATCH_AXIS},
        {"logit": BATCH_AXIS},
        lambda batch, _: (torch.randn(batch, width), torch.randn(batch, width)),
    )


def onnx_graphs(model: SpeechModel, predictor: Predictor, joiner: Joiner) -> list[Graph]:
    classes = joiner.output.out_features
    if isinstance(predictor, StatelessPredictor):
        decoder = _stateless_graph(model, predictor.context, classes)
    else:
        decoder = _recurrent_graph(model, predictor, classes)
    encoder = encoder_graph(model, "encoder", "encoder_out", _projected)
    return [encoder, decoder, _joiner_graph(joiner)]


def _streaming_encoder(model: SpeechModel) -> Graph:
    """In the layout of sherpa-onnx's online Conformer, which counts the frames itself."""
    encoder = model.encoder
    window, shift = cast(Chunking, encoder.chunking)
    caches = cast(ConformerCaches, encoder.caches)

    def step(model: Any, features: Tensor, *state: Tensor) -> tuple[Tensor, ...]:
        normalized = model.encoder.normalizer.by_training_set(features)
        frames, attention, convolution, _ = model.encoder.step(normalized, *state)
        return _projected(model, frames), attention, convolution

    def sample(batch: int, length: int) -> tuple[Tensor, ...]:
        attention, convolution, _ = encoder.initial_state(batch)
        state = torch.randn_like(attention), torch.randn_like(convolution)
        return sample_features(model, batch, window), *state, shift * torch.arange(batch)

    cache_axes = {"cached_attn": {2: "batch"}, "cached_conv": {2: "batch"}}
    return Graph(
        "encoder",
        Function(model, step),
        {"x": BATCH_AXIS, **cache_axes, "processed_lens": BATCH_AXIS},
        {"encoder_out": BATCH_AXIS} | {f"new_{name}": axes for name, axes in cache_axes.items()},
        sample,
        metadata={
            "T": window,
            "decode_chunk_len": shift,
            "pad_length": window - shift,
            "num_encoder_layers": caches.layers,
            "encoder_dim": encoder.width,
            "left_context": caches.left_frames,
            "cnn_module_kernel": caches.kernel_size,
        },
    )


def sherpa_model(
    model: SpeechModel, predictor: Predictor, joiner: Joiner, streaming: bool
) -> SherpaModel:
    if not isinstance(predictor, StatelessPredictor):
        raise sherpa_refusal("it takes a stateless predictor only")
    encoder, decoder, joiner_graph = onnx_graphs(model, predictor, joiner)
    encoder = _streaming_encoder(model) if streaming else encoder
    sizes = {"vocab_size": joiner.output.out_features, "context_size": predictor.context}
    graphs = {
        "encoder": encoder._replace(metadata={"model_type": "conformer", **encoder.metadata}),
        "decoder": decoder._replace(metadata=sizes),
        "joiner": joiner_graph,
    }
    return SherpaModel("from_transducer", graphs)
