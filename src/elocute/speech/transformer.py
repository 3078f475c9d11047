"""The Transformer block of Whisper's encoder and of the attention head."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import torch
from torch import Tensor, nn
from torch.nn import functional

from elocute.layers import Dropout


class Scope(Protocol):
    """Says which keys each query sees."""

    def attend(self, layer: "Attention", queries: Tensor, source: Tensor) -> Tensor:
        """Queries [..., heads, size] -> as many mixtures of the values of `source`."""


def attention(
    queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None = None, causal: bool = False
) -> Tensor:
    """Each is [B, T, heads, size]."""
    q, k, v = (x.transpose(1, 2) for x in (queries, keys, values))
    return functional.scaled_dot_product_attention(q, k, v, mask, is_causal=causal).transpose(1, 2)


class Packed(NamedTuple):
    """Sequences that lie end to end in [N, width], with no padding. Each sees only its own keys."""

    lengths: Sequence[int]
    key_lengths: Sequence[int]
    causal: bool = False

    def attend(self, layer: "Attention", queries: Tensor, source: Tensor) -> Tensor:
        inputs = [queries, *layer.keys_and_values(source)]
        if queries.is_cpu:  # in bfloat16, it would compile a kernel for each new length
            inputs = [x.float() for x in inputs]
        lengths = self.lengths, self.key_lengths, self.key_lengths
        parts = (x[None].split(sizes, 1) for x, sizes in zip(inputs, lengths, strict=True))
        with torch.autocast("cpu", enabled=False):
            mixtures = [
                attention(q, k, v, causal=self.causal) for q, k, v in zip(*parts, strict=True)
            ]
        return torch.cat(mixtures, 1).squeeze(0)


class Masked(NamedTuple):
    """Padded sequences [B, T, width], for runtimes that cannot loop over them."""

    mask: Tensor | None  # bool [B, 1, queries or 1, keys]

    def attend(self, layer: "Attention", queries: Tensor, source: Tensor) -> Tensor:
        return attention(queries, *layer.keys_and_values(source), self.mask)


class Attention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query = nn.Linear(width, width)
        self.key = nn.Linear(width, width, bias=False)
        self.value = nn.Linear(width, width)
        self.output = nn.Linear(width, width)

    def _by_head(self, x: Tensor) -> Tensor:
        return x.unflatten(-1, (self.heads, -1))

    def keys_and_values(self, source: Tensor) -> tuple[Tensor, Tensor]:
        return self._by_head(self.key(source)), self._by_head(self.value(source))

    def forward(self, x: Tensor, source: Tensor, scope: Scope) -> Tensor:
        return self.output(scope.attend(self, self._by_head(self.query(x)), source).flatten(-2))


class Block(nn.Module):
    """Attention and a feed-forward layer, each after a LayerNorm. A decoder's also sees frames."""

    def __init__(
        self, width: int, heads: int, expansion: int, dropout: float, is_decoder: bool = False
    ) -> None:
        super().__init__()
        self.attention_norm = nn.LayerNorm(width)
        self.attention = Attention(width, heads)
        if is_decoder:
            self.cross_norm = nn.LayerNorm(width)
            self.cross_attention = Attention(width, heads)
        self.feed_forward_norm = nn.LayerNorm(width)
        self.expand = nn.Linear(width, expansion * width)
        self.contract = nn.Linear(expansion * width, width)
        self.dropout = Dropout(dropout)

    def forward(
        self,
        x: Tensor,
        scope: Scope,
        frames: Tensor | None = None,
        frame_scope: Scope | None = None,
    ) -> Tensor:
        normed = self.attention_norm(x)
        x = x + self.dropout(self.attention(normed, normed, scope))
        if frames is not None:
            x = x + self.dropout(self.cross_attention(self.cross_norm(x), frames, frame_scope))
        hidden = functional.gelu(self.expand(self.feed_forward_norm(x)))
        return x + self.dropout(self.contract(hidden))


def packed(padded: Tensor, lengths: Sequence[int]) -> Tensor:
    """[B, T, ...] -> [N, ...], without the padding."""
    return padded.flatten(0, 1).index_select(0, _places(lengths, padded.shape[1], padded.device))


def unpacked(rows: Tensor, lengths: Sequence[int]) -> Tensor:
    """The reverse, with zeros for padding."""
    longest = max(lengths)
    padded = rows.new_zeros(len(lengths) * longest, rows.shape[1])
    padded.index_copy_(0, _places(lengths, longest, rows.device), rows)
    return padded.unflatten(0, (len(lengths), longest))


def _places(lengths: Sequence[int], longest: int, device: torch.device) -> Tensor:
    is_real = torch.arange(longest) < torch.tensor(lengths)[:, None]
    return is_real.flatten().nonzero()[:, 0].to(device, non_blocking=True)
