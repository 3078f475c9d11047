"""The Transformer block of Whisper's encoder and of the attention head."""

from typing import NamedTuple, Protocol

from torch import Tensor, nn
from torch.nn import functional

from elocute.nn.layers import Dropout
from elocute.nn.packing import Packing, attention, has_flash, packed_attention


class Scope(Protocol):
    """Says which keys each query sees."""

    def attend(self, layer: "Attention", queries: Tensor, source: Tensor) -> Tensor:
        """Queries [..., heads, size] -> as many mixtures of the values of `source`."""


class Packed(NamedTuple):
    """Sequences that lie end to end in [N, width], with no padding. Each sees only its own keys."""

    queries: Packing
    keys: Packing
    causal: bool
    is_flash: bool

    def attend(self, layer: "Attention", queries: Tensor, source: Tensor) -> Tensor:
        return packed_attention([queries, *layer.keys_and_values(source)], *self)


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

    def packed_scope(self, queries: Packing, keys: Packing, causal: bool = False) -> Packed:
        """One for this block and its like."""
        head_width = self.expand.in_features // self.attention.heads
        return Packed(queries, keys, causal, has_flash(queries.edges.device, head_width))
