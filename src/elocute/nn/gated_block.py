"""The block of Llama and Qwen3: RMSNorm, rotary grouped-query attention, and SwiGLU."""

from typing import NamedTuple

from torch import Tensor, nn
from torch.nn import functional

from elocute.nn.attention import attention
from elocute.nn.kv_cache import Cache
from elocute.nn.layers import Dropout
from elocute.nn.positions import Rotary
from elocute.nn.transformer import Attends


class BlockSizes(NamedTuple):
    width: int
    heads: int
    key_heads: int
    head_width: int
    inner_width: int
    norm_epsilon: float
    normalizes_heads: bool


class RepeatedKeys(NamedTuple):
    """Gives `layout` a copy of the keys and values for each head of a group."""

    layout: Attends

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        group = queries.shape[-2] // keys.shape[-2]
        keys, values = (x.repeat_interleave(group, -2) for x in (keys, values))
        return self.layout.attend(queries, keys, values)


class GroupedQueries(NamedTuple):
    """Takes the heads of a group as so many more queries, so that a cache is read once."""

    sees: Tensor  # [B, queries, keys]

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        group = queries.shape[2] // keys.shape[2]
        grouped = queries.unflatten(2, (-1, group)).transpose(2, 3).flatten(1, 2)
        mask = self.sees.repeat_interleave(group, 1)[:, None]
        attended = attention(grouped, keys, values, mask)
        return attended.unflatten(1, (-1, group)).transpose(2, 3).flatten(2, 3)


class RotaryAttention(nn.Module):
    def __init__(self, sizes: BlockSizes) -> None:
        super().__init__()
        width, size = sizes.width, sizes.head_width
        self._head_width = size
        self.query = nn.Linear(width, sizes.heads * size, bias=False)
        self.key = nn.Linear(width, sizes.key_heads * size, bias=False)
        self.value = nn.Linear(width, sizes.key_heads * size, bias=False)
        self.output = nn.Linear(sizes.heads * size, width, bias=False)
        norm = nn.RMSNorm if sizes.normalizes_heads else nn.Identity
        self.query_norm = norm(size, sizes.norm_epsilon)
        self.key_norm = norm(size, sizes.norm_epsilon)

    def forward(self, x: Tensor, layout: Attends, rotary: Rotary, cache: Cache | None) -> Tensor:
        layers = self.query, self.key, self.value
        queries, keys, values = (f(x).unflatten(-1, (-1, self._head_width)) for f in layers)
        queries = rotary.rotate(self.query_norm(queries.float())).to(values.dtype)
        keys = rotary.rotate(self.key_norm(keys.float())).to(values.dtype)
        if cache is not None:
            cache.append(keys, values)
            keys, values = cache.keys, cache.values
        return self.output(layout.attend(queries, keys, values).flatten(-2))


class GatedBlock(nn.Module):
    """Its `layout` gets fewer heads of keys than of queries."""

    def __init__(self, sizes: BlockSizes, dropout: float) -> None:
        super().__init__()
        self.attention_norm = nn.RMSNorm(sizes.width, sizes.norm_epsilon)
        self.attention = RotaryAttention(sizes)
        self.feed_forward_norm = nn.RMSNorm(sizes.width, sizes.norm_epsilon)
        self.gate = nn.Linear(sizes.width, sizes.inner_width, bias=False)
        self.expand = nn.Linear(sizes.width, sizes.inner_width, bias=False)
        self.contract = nn.Linear(sizes.inner_width, sizes.width, bias=False)
        self.dropout = Dropout(dropout)

    def forward(
        self, x: Tensor, layout: Attends, rotary: Rotary, cache: Cache | None = None
    ) -> Tensor:
        x = x + self.dropout(self.attention(self.attention_norm(x), layout, rotary, cache))
        normed = self.feed_forward_norm(x)
        hidden = functional.silu(self.gate(normed)) * self.expand(normed)
        return x + self.dropout(self.contract(hidden))
