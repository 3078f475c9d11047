"""An attention head as two exported graphs: one for the audio, and one for each token.

The first ends with the keys and values that the decoder's blocks make of the frames. The second
carries those of the earlier tokens in caches of a fixed size, as sherpa-onnx has them.
"""

import base64
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from elocute.nn.layers import length_mask
from elocute.nn.packing import attention
from elocute.nn.transformer import Attention
from elocute.speech.heads.autoregressive.prompt import Framing, WhisperFraming
from elocute.speech.heads.graphs import SherpaModel, sample_features, sherpa_refusal
from elocute.speech.models.whisper.encoder import POSITIONS, WhisperEncoder
from elocute.task.graph import BATCH_AXIS, Axes, Function, Graph, sample_lengths

_BY_BLOCK: Axes = {1: "batch"}
_BY_FRAME: Axes = {1: "batch", 2: "encoded"}
_FEATURE_RANGE = 2  # from an utterance's loudest feature down to its silence
_QUIETEST_FEATURE = -1.5
_SHERPA_TOKENS_A_SECOND = 6


class _Stored:
    """Attends to keys and values [blocks, B, T, width]. With `places`, first writes new ones."""

    def __init__(
        self, keys: Tensor, values: Tensor, mask: Tensor | None, places: Tensor | None = None
    ) -> None:
        self._stored = iter(zip(keys.unbind(), values.unbind(), strict=True))
        self._mask = mask
        self._places = places
        self.used: list[list[Tensor]] = []

    def attend(self, layer: Attention, queries: Tensor, source: Tensor) -> Tensor:
        pair = list(next(self._stored))
        if self._places is not None:
            new = (x.flatten(2) for x in layer.keys_and_values(source))
            pair = [old.index_copy(1, self._places, x) for old, x in zip(pair, new, strict=True)]
        self.used.append(pair)
        keys, values = (x.unflatten(2, (layer.heads, -1)) for x in pair)
        return attention(queries, keys, values, self._mask)


def _keys_and_values(model: Any, frames: Tensor) -> tuple[Tensor, Tensor]:
    layers = [block.cross_attention for block in model.attention.blocks]
    return torch.stack([x.key(frames) for x in layers]), torch.stack(
        [x.value(frames) for x in layers]
    )


def _decoder_graph(model: Any, framing: Framing, takes_lengths: bool) -> Graph:
    blocks = len(model.attention.blocks)
    positions, width = model.attention.positions.weight.shape
    is_barred = torch.arange(framing.rows) >= framing.written_rows
    is_barred[framing.suppressed] = True
    # sherpa-onnx detects the language from the first state's logits.
    is_barred[[framing.start, *framing.language_rows]] = False

    def step(model: Any, tokens: Tensor, *state: Tensor) -> tuple[Tensor, ...]:
        old_keys, old_values, frame_keys, frame_values, offset, *lengths = state
        places = offset + torch.arange(tokens.shape[1])
        earlier = _Stored(old_keys, old_values, torch.arange(positions) <= places[:, None], places)
        is_real = length_mask(lengths[0], frame_keys.shape[2])[:, None, None] if lengths else None
        frames = _Stored(frame_keys, frame_values, is_real)
        logits = model.attention.logits(
            model.attention(tokens, places, earlier, frame_keys, frames)
        )
        # Not a huge constant, which would widen the tolerance of the comparison with PyTorch.
        logits = torch.where(is_barred, logits.amin(2, keepdim=True), logits)
        return logits, *(torch.stack(part) for part in zip(*earlier.used, strict=True))

    def sample(batch: int, length: int) -> tuple[Tensor, ...]:
        tokens = torch.randint(framing.written_rows, (batch, min(batch + 1, positions - 2)))
        shapes = [(blocks, batch, positions, width)] * 2 + [(blocks, batch, length, width)] * 2
        lengths = [sample_lengths(batch, length)] if takes_lengths else []
        return tokens, *map(torch.randn, shapes), torch.tensor([2]), *lengths

    inputs: dict[str, Axes] = {
        "tokens": {0: "batch", 1: "tokens"},
        "keys": _BY_BLOCK,
        "values": _BY_BLOCK,
        "frame_keys": _BY_FRAME,
        "frame_values": _BY_FRAME,
        "offset": {},
    }
    return Graph(
        "decoder",
        Function(model, step),
        inputs | ({"frame_lens": BATCH_AXIS} if takes_lengths else {}),
        {"logits": {0: "batch", 1: "tokens"}, "new_keys": _BY_BLOCK, "new_values": _BY_BLOCK},
        sample,
    )


def onnx_graphs(model: Any, framing: Framing) -> list[Graph]:
    def encode(model: Any, features: Tensor, lengths: Tensor) -> tuple[Tensor, ...]:
        frames, lengths = model.encoder(features, lengths)
        return *_keys_and_values(model, frames), lengths

    def sample(batch: int, length: int) -> tuple[Tensor, Tensor]:
        return sample_features(model, batch, 5 * length), sample_lengths(batch, 5 * length)

    encoder = Graph(
        "encoder",
        Function(model, encode),
        {"x": {0: "batch", 1: "frames"}, "x_lens": BATCH_AXIS},
        {"frame_keys": _BY_FRAME, "frame_values": _BY_FRAME, "frame_lens": BATCH_AXIS},
        sample,
        is_recurrent=model.encoder.is_recurrent,
    )
    return [encoder, _decoder_graph(model, framing, takes_lengths=True)]


def _sherpa_encode(model: Any, features: Tensor) -> tuple[Tensor, Tensor]:
    """sherpa-onnx appends frames of zeros, which are no silence. The model gets its usual tail."""
    is_real = features.ne(0).any(1, keepdim=True)
    loudest = features.masked_fill(~is_real, _QUIETEST_FEATURE).max()
    silence = (loudest - _FEATURE_RANGE).clamp_min(_QUIETEST_FEATURE)
    window = POSITIONS * model.encoder.stride
    features = functional.pad(torch.where(is_real, features - silence, 0), (0, window)) + silence
    length = window
    if not model.frontend.is_padded:
        tail = model.frontend.tail // model.frontend.hop
        length = (is_real.sum() + tail).clamp_max(window).item()
        torch._check(length >= tail)
        torch._check(length <= window)
    frames = model.encoder.encode_window(features.narrow(2, 0, length).transpose(1, 2))
    return _keys_and_values(model, frames)


def _sherpa_metadata(model: Any, framing: WhisperFraming) -> dict[str, Any]:
    positions, width = model.attention.positions.weight.shape
    languages = framing.languages if framing.tokenizer.is_multilingual else []
    return {
        "model_type": "whisper",
        "n_mels": model.frontend.bins,
        "n_text_layer": len(model.attention.blocks),
        "n_text_ctx": positions,
        "n_text_state": width,
        "n_vocab": framing.rows,
        "sot": framing.start,
        "eot": framing.end,
        "blank_id": framing.space,
        "translate": framing.special("translate"),
        "transcribe": framing.special("transcribe"),
        "no_timestamps": framing.special("notimestamps"),
        "no_speech": framing.no_speech,
        "is_multilingual": int(bool(languages)),
        "sot_sequence": ",".join(map(str, framing.prefix("en", translate=False)[:-1])),
        "all_language_tokens": ",".join(str(framing.special(code)) for code in languages),
        "all_language_codes": ",".join(languages),
    }


def sherpa_model(
    model: Any, framing: Framing, language: str | None, translate: bool
) -> SherpaModel:
    encoder = model.encoder
    is_whisper = isinstance(encoder, WhisperEncoder) and encoder.normalizer.mode == "none"
    if not (is_whisper and isinstance(framing, WhisperFraming)):
        raise sherpa_refusal("its only attention model is Whisper, with Whisper's vocabulary")

    def sample(_: int, length: int) -> tuple[Tensor]:
        return (functional.pad(torch.rand(1, model.frontend.bins, 5 * length), (0, 50)),)

    frames: Axes = {} if model.frontend.is_padded else {2: "encoded"}
    graph = Graph(
        "encoder",
        Function(model, _sherpa_encode),
        {"mel": {2: "frames"}},
        {"frame_keys": frames, "frame_values": frames},
        sample,
        metadata=_sherpa_metadata(model, framing),
    )
    spellings = enumerate(framing.tokenizer.text_bytes())
    return SherpaModel(
        "from_whisper",
        {"encoder": graph, "decoder": _decoder_graph(model, framing, takes_lengths=False)},
        features="whisper",
        options={"language": language or "", "task": "translate" if translate else "transcribe"},
        tokens=[f"{base64.b64encode(data).decode()} {row}" for row, data in spellings if data],
        tokens_a_second=_SHERPA_TOKENS_A_SECOND,
    )
