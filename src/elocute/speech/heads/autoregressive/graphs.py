"""A Transformer decoder as two exported graphs: one for the audio, and one for each token.

The first ends with the keys and values that the decoder's blocks make of the frames. The second
carries those of the earlier tokens in caches of a fixed size, as sherpa-onnx has them.
"""

from typing import Any

import torch
from torch import Tensor

from elocute.nn.kv_cache import Cache
from elocute.nn.layers import length_mask
from elocute.nn.packing import PaddedLayout
from elocute.speech.heads import graphs
from elocute.speech.heads.autoregressive.decoder import PromptFormat
from elocute.task.graph import BATCH_AXIS, Axes, Function, Graph, sample_lengths

_BY_BLOCK: Axes = {1: "batch"}
_BY_FRAME: Axes = {1: "batch", 2: "encoded"}


class _FixedCache(Cache):
    """Is given its earlier keys and values, and puts the new ones at `positions` in a copy."""

    def __init__(self, keys: Tensor, values: Tensor, positions: Tensor) -> None:
        super().__init__()
        self.keys, self.values, self._positions = keys, values, positions

    def append(self, keys: Tensor, values: Tensor) -> None:
        self.keys = self.keys.index_copy(1, self._positions, keys)
        self.values = self.values.index_copy(1, self._positions, values)


def frame_keys_and_values(model: Any, frames: Tensor) -> tuple[Tensor, Tensor]:
    """Each is [blocks, B, T, width]."""
    layers = [block.cross_attention for block in model.attention.blocks]
    keys = torch.stack([layer.key(frames) for layer in layers])
    return keys, torch.stack([layer.value(frames) for layer in layers])


def encoder_graph(model: Any) -> Graph:
    outputs = {"frame_keys": _BY_FRAME, "frame_values": _BY_FRAME, "frame_lens": BATCH_AXIS}
    return graphs.encoder_graph(model, "encoder", outputs, frame_keys_and_values)


def decoder_graph(model: Any, prompt_format: PromptFormat, takes_lengths: bool = True) -> Graph:
    blocks = len(model.attention.blocks)
    heads = model.attention.blocks[0].attention.heads
    capacity, width = model.attention.positions.weight.shape
    is_barred = torch.arange(prompt_format.rows) >= prompt_format.written_rows
    is_barred[prompt_format.suppressed] = True
    # sherpa-onnx detects the language from the first state's logits.
    is_barred[[prompt_format.start, *prompt_format.language_rows]] = False

    def step(model: Any, tokens: Tensor, *state: Tensor) -> tuple[Tensor, ...]:
        stored = [x.unflatten(3, (heads, -1)).unbind() for x in state[:4]]
        offset, *lengths = state[4:]
        positions = offset + torch.arange(tokens.shape[1])
        caches = [
            (_FixedCache(keys, values, positions), Cache(frame_keys, frame_values))
            for keys, values, frame_keys, frame_values in zip(*stored, strict=True)
        ]
        layout = PaddedLayout(torch.arange(capacity) <= positions[:, None])
        frames = state[2][0]  # only their shape counts, since their caches are complete
        is_real = length_mask(lengths[0], frames.shape[1])[:, None, None] if lengths else None
        states = model.attention(tokens, positions, layout, frames, PaddedLayout(is_real), caches)
        logits = model.attention.logits(states)
        # Not a huge constant, which would widen the tolerance of the comparison with PyTorch.
        logits = torch.where(is_barred, logits.amin(2, keepdim=True), logits)
        new_keys = torch.stack([cache.keys for cache, _ in caches]).flatten(3)
        return logits, new_keys, torch.stack([cache.values for cache, _ in caches]).flatten(3)

    def sample(batch: int, length: int) -> tuple[Tensor, ...]:
        tokens = torch.randint(prompt_format.written_rows, (batch, min(batch + 1, capacity - 2)))
        shapes = [(blocks, batch, capacity, width)] * 2 + [(blocks, batch, length, width)] * 2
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
    if takes_lengths:
        inputs["frame_lens"] = BATCH_AXIS
    outputs = {"logits": {0: "batch", 1: "tokens"}, "new_keys": _BY_BLOCK, "new_values": _BY_BLOCK}
    return Graph("decoder", Function(model, step), inputs, outputs, sample)
