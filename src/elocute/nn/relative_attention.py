"""Attention with Transformer-XL's relative positions (Dai et al., 2019), whole or local.

The positions' scores go to torch's fused attention as an additive mask.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from elocute.nn.layers import is_traced
from elocute.nn.packing import attention

_LEAST_QUERIES = 128  # that local attention takes at a time
_HIDDEN = -1e4  # finite, since a query in the padding may see no key at all


class Offsets(NamedTuple):
    """The distances from keys to queries that attention will meet."""

    sinusoids: Tensor  # [offsets, width], from the greatest offset down to minus that, and one more
    reach: int | None  # of local attention
    queries: int | None  # that are taken at a time, if not all

    @staticmethod
    def of(frames: int, reach: int | None, width: int, device: torch.device) -> "Offsets":
        queries = None
        if reach and not is_traced() and frames > 2 * reach + _LEAST_QUERIES:
            queries = max(reach, _LEAST_QUERIES)
            frames = queries + reach
        rates = 10_000 ** -(torch.arange(0, width, 2, device=device) / width)
        angles = (frames - 1 - torch.arange(2 * frames, device=device))[:, None] * rates
        return Offsets(torch.stack([angles.sin(), angles.cos()], 2).flatten(1), reach, queries)


def _by_key(scores: Tensor, keys: int) -> Tensor:
    """[..., Q, Q + K] by falling offset -> [..., Q, K]. Each row starts one place earlier."""
    queries = scores.shape[2]
    if is_traced():  # an export cannot prove that the views below fit
        places = torch.arange(keys) - torch.arange(queries)[:, None] + queries - 1
        return scores.gather(3, places.expand(*scores.shape[:2], -1, -1))
    row = queries + keys - 1
    flat = scores.flatten(2)[:, :, queries - 1 : queries - 1 + queries * row]
    return flat.unflatten(2, (queries, row))[..., :keys]


def relative_attention(
    inputs: Sequence[Tensor],
    positions: Tensor,
    biases: tuple[Tensor, Tensor],
    offsets: Offsets,
    is_padding: Tensor,
) -> Tensor:
    """Of queries, keys and values [B, T, heads, size].

    `positions` are the projected sinusoids, [offsets, heads, size]. The `biases` are added to the
    queries for the keys and for the positions.
    """
    queries, keys, values = inputs
    for_keys, for_positions = (queries + bias.to(queries.dtype) for bias in biases)
    positions = positions.permute(1, 2, 0) * queries.shape[3] ** -0.5

    def attend(asking: slice, asked: slice, positions: Tensor, lead: int) -> Tensor:
        """The first query is `lead` frames after the first key."""
        is_hidden = is_padding[:, None, None, asked]
        by_offset = for_positions[:, asking].transpose(1, 2) @ positions
        scores = _by_key(by_offset, is_hidden.shape[3])
        if offsets.reach:
            rows, columns = (torch.arange(size, device=scores.device) for size in scores.shape[2:])
            is_hidden = is_hidden | ((rows[:, None] + lead - columns).abs() > offsets.reach)
        mask = scores.masked_fill(is_hidden, _HIDDEN)
        return attention(for_keys[:, asking], keys[:, asked], values[:, asked], mask)

    if not (offsets.queries and offsets.reach):
        return attend(slice(None), slice(None), positions, 0)
    frames, parts = queries.shape[1], []
    for start in range(0, frames, offsets.queries):
        stop = min(start + offsets.queries, frames)
        first, last = max(start - offsets.reach, 0), min(stop + offsets.reach, frames)
        skipped = positions.shape[2] // 2 - (stop - first)
        met = positions[..., skipped : skipped + (stop - start) + (last - first)]
        parts.append(attend(slice(start, stop), slice(first, last), met, start - first))
    return torch.cat(parts, 1)
