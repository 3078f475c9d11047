"""The decoder's layers: run on whole transcripts, or token by token with a cache."""

from collections.abc import Sequence
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from elocute.nn.layers import length_mask
from elocute.nn.packing import Packing, attention
from elocute.nn.transformer import Attention, Block, Scope
from elocute.runtime.devices import upload

Cache = dict[Attention, tuple[Tensor, Tensor]]  # each layer's keys and values


class Network(nn.Module):
    """The output layer is the embedding."""

    def __init__(
        self,
        *,
        rows: int,
        positions: int,
        blocks: int,
        width: int,
        heads: int,
        expansion: int,
        dropout: float,
    ) -> None:
        super().__init__()
        self.embedding = nn.Embedding(rows, width)
        self.positions = nn.Embedding(positions, width)
        for table in (self.embedding, self.positions):
            nn.init.normal_(table.weight, std=width**-0.5)
        self.blocks = nn.ModuleList(
            Block(width, heads, expansion, dropout, is_decoder=True) for _ in range(blocks)
        )
        self.norm = nn.LayerNorm(width)

    def forward(
        self, tokens: Tensor, places: Tensor, scope: Scope, frames: Tensor, frame_scope: Scope
    ) -> Tensor:
        x = self.embedding(tokens).float() + self.positions(places)
        for block in self.blocks:
            x = block(x, scope, frames, frame_scope)
        return self.norm(x)

    def on_transcripts(
        self,
        transcripts: Sequence[list[int]],
        frames: Tensor,
        frame_counts: Sequence[int],
        frame_scope: Scope | None = None,
    ) -> Tensor:
        """The state after each token of each transcript, end to end. `frames` are padded."""
        of_tokens = Packing([len(tokens) for tokens in transcripts], frames.device)
        of_frames = Packing(frame_counts, frames.device, frames.shape[1])
        tokens = upload(torch.tensor([x for tokens in transcripts for x in tokens]), frames.device)
        block = cast(Block, self.blocks[0])
        scope = block.packed_scope(of_tokens, of_tokens, causal=True)
        frame_scope = frame_scope or block.packed_scope(of_tokens, of_frames)
        return self(tokens, of_tokens.positions(), scope, of_frames.packed(frames), frame_scope)

    def logits(self, states: Tensor, rows: slice = slice(None)) -> Tensor:
        weight = self.embedding.weight
        return functional.linear(states, weight if rows == slice(None) else weight[rows]).float()


class _EarlierTokens:
    def __init__(self) -> None:
        self.cache: Cache = {}

    def attend(self, layer: Attention, queries: Tensor, source: Tensor) -> Tensor:
        keys, values = layer.keys_and_values(source)
        is_first = layer not in self.cache
        if not is_first:
            old_keys, old_values = self.cache[layer]
            keys, values = torch.cat([old_keys, keys], 1), torch.cat([old_values, values], 1)
        self.cache[layer] = keys, values
        return attention(queries, keys, values, causal=is_first)


class _Frames:
    """An utterance's hypotheses share one copy of its keys and values."""

    def __init__(self, mask: Tensor | None) -> None:
        self.mask = mask
        self.cache: Cache = {}

    def attend(self, layer: Attention, queries: Tensor, source: Tensor) -> Tensor:
        if layer not in self.cache:
            # Each head's part is made contiguous, since every step reads all of it.
            by_head = (x.transpose(1, 2).contiguous() for x in layer.keys_and_values(source))
            keys, values = (x.transpose(1, 2) for x in by_head)
            self.cache[layer] = keys, values
        keys, values = self.cache[layer]
        together = queries.reshape(len(keys), -1, *queries.shape[2:])
        return attention(together, keys, values, self.mask).reshape(queries.shape)


def _keep_rows(cache: Cache, rows: Tensor) -> None:
    """A layer at a time: a large model has no room for a second copy of the whole cache."""
    for layer in cache:
        keys, values = cache[layer]
        cache[layer] = keys[rows], values[rows]


class Decoding:
    """The network part-way through a batch. Each utterance has as many hypotheses as the others."""

    def __init__(self, network: Network, frames: Tensor, lengths: Tensor) -> None:
        self._network = network
        self._frames = frames
        is_real = length_mask(lengths.clamp_min(1), frames.shape[1])
        self._frame_scope = _Frames(None if is_real.all() else is_real[:, None, None])
        self.restart()

    def restart(self) -> None:
        """Forgets the tokens, and keeps what was made of the frames."""
        self._scope = _EarlierTokens()
        self._length = 0

    def advance(self, tokens: Tensor) -> Tensor:
        """Tokens [hypotheses, n] -> the state after the last. After the first call, n is 1."""
        places = torch.arange(self._length, self._length + tokens.shape[1], device=tokens.device)
        self._length += tokens.shape[1]
        return self._network(tokens, places, self._scope, self._frames, self._frame_scope)[:, -1]

    def keep_hypotheses(self, rows: Tensor) -> None:
        _keep_rows(self._scope.cache, rows)

    def keep_utterances(self, rows: Tensor) -> None:
        scope = self._frame_scope
        _keep_rows(scope.cache, rows)
        scope.mask = None if scope.mask is None else scope.mask[rows]
