"""A transducer's three exported graphs: the encoder, the predictor ("decoder") and the joiner."""

from collections.abc import Callable, Sequence
from typing import Any, cast

import torch
from torch import Tensor, nn

from elocute.speech.encoder import Chunking, ConformerCaches
from elocute.speech.heads import graphs
from elocute.speech.heads.graphs import SherpaModel, encoder_graph, per_frame, sample_features
from elocute.speech.heads.transducer.networks import Joiner, Networks
from elocute.speech.heads.transducer.predictors import StatelessPredictor
from elocute.speech.model import SpeechModel
from elocute.task.graph import BATCH_AXIS, Function, Graph

_MOST_SYMBOLS = 10  # at one frame
_HOPELESS = 20  # nats
_STATE_AXES = {1: "batch"}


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


def _joiner_graph(joiner: Joiner, join: Callable[..., Tensor], *more_axes: int) -> Graph:
    def sample(batch: int, _: int) -> tuple[Tensor, Tensor]:
        shape = batch, joiner.output.in_features, *more_axes
        return torch.randn(shape), torch.randn(shape)

    inputs = {"encoder_out": BATCH_AXIS, "decoder_out": BATCH_AXIS}
    return _in_float(Graph("joiner", Function(joiner, join), inputs, {"logit": BATCH_AXIS}, sample))


def _in_float(graph: Graph) -> Graph:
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
    return [encoder, _in_float(decoder), _joiner_graph(joiner, lambda x, enc, pred: x(enc, pred))]


def _streaming_encoder(model: SpeechModel, joiner: Joiner) -> Graph:
    """In the layout of sherpa-onnx's online Conformer, which counts the frames itself."""
    encoder = model.encoder
    window, shift, _ = cast(Chunking, encoder.chunking)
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
    """By its contract for icefall's models if that fits, since that one can stream."""
    is_stateless = isinstance(networks.predictor, StatelessPredictor)
    is_simple = is_stateless and networks.max_symbols_per_frame == 1 and not networks.durations
    if not is_simple or graphs.has_nemo_features(model):
        return _as_nemo_model(model, networks)
    encoder, decoder, joiner = onnx_graphs(model, networks)
    encoder = _streaming_encoder(model, networks.joiner) if streaming else encoder
    encoder = encoder._replace(metadata={"model_type": "conformer", **encoder.metadata})
    sizes = {"vocab_size": networks.classes, "context_size": networks.predictor.context}
    parts = [encoder, decoder._replace(metadata=sizes), joiner]
    chunking = model.encoder.chunking if streaming else None
    return SherpaModel("from_transducer", parts, chunking=chunking)


def _nemo_decoder_graph(networks: Networks) -> tuple[Graph, int]:
    """And the size of its state, which travels flat in the place of the LSTM's hidden state."""
    start = networks.predictor.initial_state(1)

    def step(_: nn.Module, token: Tensor, length: Tensor, *pair: Tensor) -> tuple[Tensor, ...]:
        held, unused = pair
        state = held[0].reshape(-1, *start.shape[1:]).to(start.dtype) + start  # it starts at zero
        pred, state = networks.step((token[:, 0].long() + 1) % networks.classes, state)
        return pred[..., None], length + 0, (state - start).flatten(1)[None].float(), unused + 0

    def sample(batch: int, _: int) -> tuple[Tensor, ...]:
        tokens = torch.randint(networks.classes, (batch, 1), dtype=torch.int32)
        held = (networks.step(tokens[:, 0].long(), None)[1] - start).flatten(1)[None].float()
        return tokens, torch.ones(batch, dtype=torch.int32), held, torch.zeros_like(held)

    pair = {"state": _STATE_AXES, "unused": _STATE_AXES}
    inputs = {"y": BATCH_AXIS, "y_lens": BATCH_AXIS} | pair
    outputs = {"decoder_out": BATCH_AXIS, "decoder_out_lens": BATCH_AXIS}
    outputs |= {f"new_{name}": axes for name, axes in pair.items()}
    module = Function(networks.as_module(), step)
    return Graph("decoder", module, inputs, outputs, sample, is_recurrent=True), start.numel()


def _nemo_joiner_graph(networks: Networks, durations: Sequence[int]) -> Graph:
    def join(joiner: nn.Module, enc: Tensor, pred: Tensor) -> Tensor:
        logits = joiner(enc[..., 0], pred[..., 0])
        tokens, jumps = logits[:, : networks.classes], logits[:, networks.classes :]
        if not networks.durations:
            tokens = graphs.as_blank(tokens, [networks.unknown])
        # sherpa-onnx takes a logit's index for its duration, so the gaps are filled.
        lowest = logits.amin(1, keepdim=True)
        hopeless = lowest - _HOPELESS
        own = {d: jumps[:, n, None] for n, d in enumerate(networks.durations)} or {1: lowest}
        columns = [own.get(x, hopeless) for x in range(max(durations, default=-1) + 1)]
        return torch.cat([graphs.blank_last(tokens), *columns], 1)[:, None, None]

    return _joiner_graph(networks.joiner, join, 1)


def nemo_search_graphs(
    networks: Networks, durations: Sequence[int] = ()
) -> tuple[list[Graph], dict[str, int]]:
    """The predictor and the joiner as NeMo exports them, and the encoder's metadata about them."""
    if networks.max_symbols_per_frame > _MOST_SYMBOLS and not networks.durations:
        raise graphs.sherpa_refusal(f"it emits at most {_MOST_SYMBOLS} tokens for each frame")
    decoder, state_size = _nemo_decoder_graph(networks)
    sizes = {"vocab_size": networks.classes - 1, "pred_rnn_layers": 1, "pred_hidden": state_size}
    return [_in_float(decoder), _nemo_joiner_graph(networks, durations)], sizes


def _as_nemo_model(model: SpeechModel, networks: Networks) -> SherpaModel:
    """Under the contract that takes any predictor, and durations."""
    # One symbol per frame is TDT with the one duration 1.
    durations = networks.durations or ([1] if networks.max_symbols_per_frame == 1 else [])
    others, sizes = nemo_search_graphs(networks, durations)
    encoder = encoder_graph(
        model,
        "encoder",
        {"encoder_out": {0: "batch", 2: "encoded"}, "out_lens": BATCH_AXIS},
        lambda _, frames: networks.joiner.from_encoder(frames).mT,
        model_type="EncDecRNNTBPEModel",
        **sizes,
        url="tdt" if durations else "",  # which is how sherpa-onnx tells
    )
    return graphs.as_nemo_model(
        model, "from_transducer", encoder, *others, model_type="nemo_transducer"
    )
