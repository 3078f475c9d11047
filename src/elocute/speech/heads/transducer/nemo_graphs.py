"""A transducer's graphs as sherpa-onnx wants NeMo's, which may have any predictor or durations."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from elocute.speech.heads import nemo_contract
from elocute.speech.heads.graphs import SherpaModel, as_blank, sherpa_refusal
from elocute.speech.heads.transducer.graphs import in_float
from elocute.speech.heads.transducer.networks import Networks
from elocute.speech.model import SpeechModel
from elocute.task.graph import BATCH_AXIS, Function, Graph

_MOST_SYMBOLS = 10  # at one frame
_HOPELESS = 20  # nats
_STATE_AXES = {1: "batch"}


def _decoder_graph(networks: Networks) -> tuple[Graph, int]:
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


def _joiner_graph(networks: Networks, durations: Sequence[int]) -> Graph:
    width = networks.joiner.output.in_features

    def join(joiner: nn.Module, enc: Tensor, pred: Tensor) -> Tensor:
        logits = joiner(enc[..., 0], pred[..., 0])
        tokens, jumps = logits[:, : networks.classes], logits[:, networks.classes :]
        if not networks.durations:
            tokens = as_blank(tokens, [networks.unknown])
        # sherpa-onnx takes a logit's index for its duration, so the gaps are filled.
        lowest = logits.amin(1, keepdim=True)
        hopeless = lowest - _HOPELESS
        own = {d: jumps[:, n, None] for n, d in enumerate(networks.durations)} or {1: lowest}
        columns = [own.get(x, hopeless) for x in range(max(durations, default=-1) + 1)]
        return torch.cat([nemo_contract.blank_last(tokens), *columns], 1)[:, None, None]

    return Graph(
        "joiner",
        Function(networks.joiner, join),
        {"encoder_out": BATCH_AXIS, "decoder_out": BATCH_AXIS},
        {"logit": BATCH_AXIS},
        lambda batch, _: (torch.randn(batch, width, 1), torch.randn(batch, width, 1)),
    )


def sherpa_model(model: SpeechModel, networks: Networks) -> SherpaModel:
    limit = networks.max_symbols_per_frame
    if limit > _MOST_SYMBOLS and not networks.durations:
        raise sherpa_refusal(f"it emits at most {_MOST_SYMBOLS} tokens for each frame")
    # One symbol per frame is TDT with the one duration 1.
    durations = networks.durations or ([1] if limit == 1 else [])
    decoder, state_size = _decoder_graph(networks)
    encoder = nemo_contract.encoder_graph(
        model,
        "encoder",
        lambda frames: networks.joiner.from_encoder(frames).mT,
        {"encoder_out": {0: "batch", 2: "encoded"}},
        model_type="EncDecRNNTBPEModel",
        vocab_size=networks.classes - 1,
        pred_rnn_layers=1,
        pred_hidden=state_size,
        url="tdt" if durations else "",  # which is how sherpa-onnx tells
    )
    joiner = _joiner_graph(networks, durations)
    graphs = {"encoder": encoder, "decoder": in_float(decoder), "joiner": in_float(joiner)}
    return nemo_contract.sherpa_model(
        model, "from_transducer", graphs, model_type="nemo_transducer"
    )
