"""Attention with Transformer-XL's relative positions (Dai et al., 2019), whole or local.

The positions' scores go to torch's fused attention as an additive mask.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from elocute.nn.attention import attention
from elocute.nn.layers import is_traced

_LEAST_CHUNK = 128  # queries that local attention takes at a time
_HIDDEN = -1e4  # finite, since a query in the padding may see no key at all


class RelativePositions(NamedTuple):
    """The distances from keys to queries that attention will meet in a batch."""

    distances: Tensor  # from the greatest down to minus that, and one more
    is_padding: Tensor  # [B, T]
    reach: int | None  # of local attention
    chunk: int | None  # queries that are taken at a time, if not all

    @staticmethod
    def of(is_padding: Tensor, reach: int | None = None) -> "RelativePositions":
        frames, chunk = is_padding.shape[1], None
        if reach and not is_traced() and frames > 2 * reach + _LEAST_CHUNK:
            chunk = max(reach, _LEAST_CHUNK)
            frames = chunk + reach
        distances = frames - 1 - torch.arange(2 * frames, device=is_padding.device)
        return RelativePositions(distances, is_padding, reach, chunk)


def _by_key(scores: Tensor, keys: int) -> Tensor:
    """[..., Q, Q + K] by falling distance -> [..., Q, K]. Each row starts one column earlier."""
    queries = scores.shape[2]
    if is_traced():  # an export cannot prove that the views below fit
        columns = torch.arange(keys) - torch.arange(queries)[:, None] + queries - 1
        return scores.gather(3, columns.expand(*scores.shape[:2], -1, -1))
    row = queries + keys - 1
    flat = scores.flatten(2)[:, :, queries - 1 : queries - 1 + queries * row]
    return flat.unflatten(2, (queries, row))[..., :keys]


def relative_attention(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    embeddings: Tensor,
    biases: tuple[Tensor, Tensor],
    positions: RelativePositions,
) -> Tensor:
    """The first three are [B, T, heads, size].

    `embeddings` [distances, heads, size] stand for `positions.distances`. The `biases` are added to
    the queries, the first for the keys and the second for the embeddings.
    """
    _, is_padding, reach, chunk = positions
    for_keys, for_distances = (queries + bias.to(queries.dtype) for bias in biases)
    embeddings = embeddings.permute(1, 2, 0) * queries.shape[3] ** -0.5

    def attend(of_queries: slice, of_keys: slice, embeddings: Tensor, lead: int) -> Tensor:
        """The first query is `lead` frames after the first key."""
        is_hidden = is_padding[:, None, None, of_keys]
        by_distance = for_distances[:, of_queries].transpose(1, 2) @ embeddings
        scores = _by_key(by_distance, is_hidden.shape[3])
        if reach:
            rows, columns = (torch.arange(size, device=scores.device) for size in scores.shape[2:])
            is_hidden = is_hidden | ((rows[:, None] + lead - columns).abs() > reach)
        mask = scores.masked_fill(is_hidden, _HIDDEN)
        return attention(for_keys[:, of_queries], keys[:, of_keys], values[:, of_keys], mask)

    if not (chunk and reach):
        return attend(slice(None), slice(None), embeddings, 0)
    frames = queries.shape[1]
    parts = []
    for start in range(0, frames, chunk):
        stop = min(start + chunk, frames)
        first, last = max(start - reach, 0), min(stop + reach, frames)
        skipped = embeddings.shape[2] // 2 - (stop - first)
        met = embeddings[..., skipped : skipped + (stop - start) + (last - first)]
        parts.append(attend(slice(start, stop), slice(first, last), met, start - first))
    return torch.cat(parts, 1)
