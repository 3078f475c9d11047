"""Scaled dot-product attention, over padded sequences or ones that lie end to end.

A model keeps its own projections, which carry its checkpoints' names, and calls these.
"""

import functools
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from elocute.nn.layers import has_quick_dropout, quick_dropout

_HEAD_MULTIPLE = 8  # a GPU's fused attention takes no other widths


def widened(heads: Tensor) -> Tensor:
    """Padded with zeros, which change no score."""
    shortfall = -heads.shape[-1] % _HEAD_MULTIPLE
    return functional.pad(heads, (0, shortfall)) if shortfall else heads


def _with_quick_dropout(
    queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None, dropout: float
) -> Tensor:
    """With dropout a CPU has no fused kernel, and these steps are quicker than torch's own."""
    scores = (queries @ keys.mT).float().mul_(queries.shape[-1] ** -0.5)
    if mask is not None and mask.dtype == torch.bool:
        mask = torch.where(mask, 0.0, torch.finfo(scores.dtype).min)
    if mask is not None:
        scores += mask
    return quick_dropout(scores.softmax(-1).to(values.dtype), dropout) @ values


def attention(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    mask: Tensor | None = None,
    *,
    causal: bool = False,
    dropout: float = 0.0,
) -> Tensor:
    """Each is [B, T, heads, size], and so is the result.

    `mask` [B, 1 or heads, 1 or queries, keys] is true where a query sees a key, or else is added to
    the scores.
    """
    size = queries.shape[3]
    q, k, v = (x.transpose(1, 2) for x in (queries, keys, values))
    attend = functools.partial(functional.scaled_dot_product_attention, is_causal=causal)
    if dropout and not causal and has_quick_dropout(q):
        attended = _with_quick_dropout(q, k, v, mask, dropout)
    elif q.is_cuda and size % _HEAD_MULTIPLE:
        q, k, v = widened(q), widened(k), widened(v)
        attended = attend(q, k, v, mask, dropout, scale=size**-0.5)[..., :size]
    else:
        attended = attend(q, k, v, mask, dropout)
    return attended.transpose(1, 2)


def looped_attention(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    lengths: tuple[Sequence[int], Sequence[int]],
    causal: bool = False,
    key_biases: Tensor | None = None,
) -> Tensor:
    """Each is [N, heads, size], for sequences of these `lengths`: the queries' and the keys'.

    `key_biases` [N] are added to the scores.
    """
    if queries.is_cpu:  # in bfloat16, it would compile a kernel for each new length
        queries, keys, values = queries.float(), keys.float(), values.float()
    query_lengths, key_lengths = lengths
    masks: Sequence[Tensor | None] = [None] * len(key_lengths)
    if key_biases is not None:
        masks = key_biases.to(queries.dtype)[None, None, None].split(key_lengths, 3)
    sequences = zip(
        queries[None].split(query_lengths, 1),
        keys[None].split(key_lengths, 1),
        values[None].split(key_lengths, 1),
        masks,
        strict=True,
    )
    with torch.autocast("cpu", enabled=False):
        attended = [attention(q, k, v, mask, causal=causal) for q, k, v, mask in sequences]
    return torch.cat(attended, 1).squeeze(0)
