"""A transducer's three exported graphs: the encoder, the predictor ("decoder") and the joiner."""

from typing import Any, cast

import torch
from torch import Tensor, nn

from elocute.speech.encoder import Chunking, ConformerCaches
from elocute.speech.heads.graphs import SherpaModel, encoder_graph, per_frame, sample_features
from elocute.speech.heads.transducer.joiner import Joiner
from elocute.speech.heads.transducer.networks import Networks
from elocute.speech.heads.transducer.predictors import StatelessPredictor
from elocute.speech.model import SpeechModel
from elocute.task.graph import BATCH_AXIS, Function, Graph


def _stateless_graph(networks: Networks, predictor: StatelessPredictor) -> Graph:
    def predict(_: nn.Module, tokens: Tensor) -> Tensor:
        return networks.joiner.from_predictor(predictor.from_context(tokens))

    def sample(batch: int, _: int) -> tuple[Tensor]:
        tokens = torch.randint(networks.classes, (batch, predictor.context))
        tokens[0] = -1  # as at the start of an utterance
        return (tokens,)

    module = Function(networks.as_module(), predict)
    return Graph("decoder", module, {"y": BATCH_AXIS}, {"decoder_out": BATCH_AXIS}, sample)


def _recurrent_graph(networks: Networks) -> Graph:
    def sample(batch: int, _: int) -> tuple[Tensor, Tensor]:
        token = torch.randint(networks.classes, (batch,))
        return token, networks.step(token, None)[1].contiguous()

    module = Function(networks.as_module(), lambda _, token, state: networks.step(token, state))
    inputs = {"y": BATCH_AXIS, "state": BATCH_AXIS}
    outputs = {"decoder_out": BATCH_AXIS, "new_state": BATCH_AXIS}
    return Graph("decoder", module, inputs, outputs, sample, is_recurrent=True)


def _joiner_graph(joiner: Joiner) -> Graph:
    width = joiner.output.in_features
    return Graph(
        "joiner",
        Function(joiner, lambda joiner, enc, pred: joiner(enc, pred)),
        {"encoder_out": BATCH_AXIS, "decoder_out": BATCH_AXIS},
        {"logit": BATCH_AXIS},
        lambda batch, _: (torch.randn(batch, width), torch.randn(batch, width)),
    )


def in_float(graph: Graph) -> Graph:
    """The predictor and the joiner are small, and each of their errors shows in the logits."""
    return graph._replace(is_quantizable=False)


def onnx_graphs(model: SpeechModel, networks: Networks) -> list[Graph]:
    predictor, joiner = networks.predictor, networks.joiner
    if isinstance(predictor, StatelessPredictor):
        decoder = _stateless_graph(networks, predictor)
    else:
        decoder = _recurrent_graph(networks)
    outputs = per_frame("encoder_out")
    encoder = encoder_graph(model, "encoder", outputs, lambda _, x: joiner.from_encoder(x))
    return [encoder, in_float(decoder), in_float(_joiner_graph(joiner))]


def _streaming_encoder(model: SpeechModel, joiner: Joiner) -> Graph:
    """In the layout of sherpa-onnx's online Conformer, which counts the frames itself."""
    encoder = model.encoder
    window, shift = cast(Chunking, encoder.chunking)
    caches = cast(ConformerCaches, encoder.caches)

    def step(model: Any, features: Tensor, *state: Tensor) -> tuple[Tensor, ...]:
        normalized = model.encoder.normalizer.by_training_set(features)
        frames, attention, convolution, _ = model.encoder.step(normalized, *state)
        return joiner.from_encoder(frames), attention, convolution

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


def sherpa_model(model: SpeechModel, networks: Networks, streaming: bool) -> SherpaModel:
    """Of a transducer with a stateless predictor."""
    encoder, decoder, joiner_graph = onnx_graphs(model, networks)
    encoder = _streaming_encoder(model, networks.joiner) if streaming else encoder
    sizes = {"vocab_size": networks.classes, "context_size": networks.predictor.context}
    graphs = {
        "encoder": encoder._replace(metadata={"model_type": "conformer", **encoder.metadata}),
        "decoder": decoder._replace(metadata=sizes),
        "joiner": joiner_graph,
    }
    return SherpaModel("from_transducer", graphs)
