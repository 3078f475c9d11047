"""How a batch's tokens form rows, and attention within each row."""

from typing import NamedTuple

from torch import Tensor

from elocute.nn.attention import attention, flash_attention
from elocute.nn.packing import Packing


def select(x: Tensor, selected: Tensor | None) -> Tensor:
    return x if selected is None else x.index_select(0, selected)


class RowLayout(NamedTuple):
    """Tokens are padded rows [B, L, ...]; or, with a `packing`, they lie end to end, [N, ...]."""

    mask: Tensor | None  # [B, L]: true at real tokens; None if no row is short
    packing: Packing | None = None
    indices: Tensor | None = None  # [B, L]: into the packed tokens; at padding, any
    uses_flash: bool = False

    def to_rows(self, tokens: Tensor) -> Tensor:
        """Quicker than `Packing.pad`, since it leaves anything in the padding."""
        if self.indices is None:
            return tokens
        return tokens.index_select(0, self.indices.flatten()).unflatten(0, self.indices.shape)

    def attend(
        self, queries: Tensor, keys: Tensor, values: Tensor, head_width: int, dropout: float
    ) -> Tensor:
        # The number of heads is inferred, since tensor parallelism leaves only some here.
        q, k, v = (x.reshape(*x.shape[:-1], -1, head_width) for x in (queries, keys, values))
        if self.uses_flash and self.packing and self.indices is not None:
            edges, longest = self.packing.edges, self.indices.shape[1]
            return flash_attention(
                q, k, v, edges=(edges, edges), longest=(longest, longest), dropout=dropout
            ).flatten(1)
        mask = None if self.mask is None else self.mask[:, None, None, :]
        q, k, v = self.to_rows(q), self.to_rows(k), self.to_rows(v)
        attended = attention(q, k, v, mask, dropout=dropout).flatten(2)
        return self.packing.pack(attended) if self.packing else attended
