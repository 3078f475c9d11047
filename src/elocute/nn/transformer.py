"""The pre-norm Transformer block, for an encoder or for a decoder with cross-attention."""

from typing import Protocol

from torch import Tensor, nn
from torch.nn import functional

from elocute.nn.kv_cache import Cache
from elocute.nn.layers import Dropout


class Attends(Protocol):
    """Says which keys each query sees, as the layouts of `packing` do."""

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor, /) -> Tensor: ...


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

    def forward(self, x: Tensor, source: Tensor, layout: Attends, cache: Cache | None) -> Tensor:
        queries = self._by_head(self.query(x))
        folding = getattr(layout, "folding", None) if cache is None and source is not x else None
        if folding and folding.is_quicker(queries, self.key, self.value):
            return self.output(folding.attend(queries, source, self.key, self.value).flatten(-2))
        if cache is not None and cache.is_complete:
            keys, values = cache.keys, cache.values
        else:
            keys, values = self.keys_and_values(source)
            if cache is not None:
                cache.append(keys, values)
                keys, values = cache.keys, cache.values
        return self.output(layout.attend(queries, keys, values).flatten(-2))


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
        layout: Attends,
        frames: Tensor | None = None,
        frame_layout: Attends | None = None,
        cache: Cache | None = None,
        frame_cache: Cache | None = None,
    ) -> Tensor:
        normed = self.attention_norm(x)
        x = x + self.dropout(self.attention(normed, normed, layout, cache))
        if frames is not None:
            normed = self.cross_norm(x)
            x = x + self.dropout(self.cross_attention(normed, frames, frame_layout, frame_cache))
        hidden = functional.gelu(self.expand(self.feed_forward_norm(x)))
        return x + self.dropout(self.contract(hidden))
