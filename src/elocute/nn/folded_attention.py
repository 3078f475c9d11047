"""Cross-attention of a few tokens to many frames, which never makes the frames' keys and values.

The keys' matrix is folded into the queries, and the values' matrix is applied to what attention
gives. The result is the same, and those two products are over the tokens and not over the frames.
"""

import operator
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

_MOST_WORK = 0.7  # of the plain way's, whose products are larger and so more efficient


def _is_plain(layer: nn.Module) -> bool:
    """Neither adapted, nor quantised, nor split between processes."""
    return type(layer) is nn.Linear and type(layer.weight) is nn.Parameter


class Folding(NamedTuple):
    """For sequences that lie end to end, and have these lengths."""

    of_queries: Sequence[int]
    of_frames: Sequence[int]

    def is_quicker(self, queries: Tensor, key: nn.Linear, value: nn.Linear) -> bool:
        """Only on a CPU in float32, where arithmetic takes the time. Shapes decide."""
        if not queries.is_cpu or torch.is_autocast_enabled("cpu") or torch.compiler.is_compiling():
            return False
        if not (_is_plain(key) and _is_plain(value)):
            return False
        _, heads, size = queries.shape
        pairs = sum(map(operator.mul, self.of_queries, self.of_frames))
        plain = sum(self.of_frames) * heads * size + pairs
        folded = sum(self.of_queries) * heads * size + pairs * heads
        return folded < _MOST_WORK * plain

    def attend(self, queries: Tensor, frames: Tensor, key: nn.Linear, value: nn.Linear) -> Tensor:
        """[N, heads, size] and [frames, width] -> [N, heads, size]."""
        _, heads, size = queries.shape
        # A bias of the keys would add the same to all of a query's scores, and so change nothing.
        to_keys, to_values = (x.weight.unflatten(0, (heads, size)) for x in (key, value))
        folded = torch.einsum("nhs,hsw->nhw", queries * size**-0.5, to_keys).flatten(0, 1)
        rows = [count * heads for count in self.of_queries]
        pairs = zip(folded.split(rows), frames.split(list(self.of_frames)), strict=True)
        mixed = torch.cat([(asking @ seen.T).softmax(1) @ seen for asking, seen in pairs])
        attended = torch.einsum("nhw,hsw->nhs", mixed.unflatten(0, (-1, heads)), to_values)
        return attended if value.bias is None else attended + value.bias.view(heads, size)
