"""Scaled dot-product attention, over padded sequences or ones that lie end to end.

A model keeps its own projections, which carry its checkpoints' names, and calls these.
"""

import functools
import itertools
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from elocute.nn.layers import has_quick_dropout, quick_dropout
from elocute.runtime.devices import has_bfloat16
from elocute.runtime.errors import gist, is_out_of_memory
from elocute.runtime.messages import log

_HEAD_MULTIPLE = 8  # a GPU's fused attention takes no other widths
_WIDEST_HEAD = 256


def _widened(heads: Tensor) -> Tensor:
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
        q, k, v = _widened(q), _widened(k), _widened(v)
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
) -> Tensor:
    """Each is [N, heads, size], for sequences of these `lengths`: the queries' and the keys'."""
    if queries.is_cpu:  # in bfloat16, it would compile a kernel for each new length
        queries, keys, values = queries.float(), keys.float(), values.float()
    query_lengths, key_lengths = lengths
    sequences = zip(
        queries[None].split(query_lengths, 1),
        keys[None].split(key_lengths, 1),
        values[None].split(key_lengths, 1),
        strict=True,
    )
    with torch.autocast("cpu", enabled=False):
        attended = [attention(q, k, v, causal=causal) for q, k, v in sequences]
    return torch.cat(attended, 1).squeeze(0)


def flash_attention(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    *,
    edges: tuple[Tensor, Tensor],
    longest: tuple[int, int],
    causal: bool = False,
    dropout: float = 0.0,
) -> Tensor:
    """As `looped_attention`, in one kernel. The pairs are the queries' and the keys'.

    It calls the operator itself, since torch's wrapper has no dropout.
    """
    size = queries.shape[2]
    q, k, v = _widened(queries), _widened(keys), _widened(values)
    attended = torch.ops.aten._flash_attention_forward(
        q, k, v, *edges, *longest, dropout, causal, False, scale=size**-0.5
    )[0]
    return attended[..., :size]


def has_flash(device: torch.device, head_width: int) -> bool:
    """Whether `flash_attention` takes what linear layers give here, under the present autocast."""
    if device.type != "cuda" or head_width > _WIDEST_HEAD or not torch.is_autocast_enabled("cuda"):
        return False
    return _flash_works(device, torch.get_autocast_dtype("cuda"), head_width)


@functools.cache
def _flash_works(device: torch.device, dtype: torch.dtype, head_width: int) -> bool:
    if not has_bfloat16(device) or dtype == torch.float32:  # both came with Ampere
        return False
    try:
        _self_check(device, dtype, head_width)
    except Exception as error:
        if is_out_of_memory(error):
            raise
        log.warning("flash attention does not work here (%s); attention is slower", gist(error))
        return False
    return True


@torch.inference_mode(False)
@torch.enable_grad()
def _self_check(device: torch.device, dtype: torch.dtype, head_width: int) -> None:
    """Compares it with the CPU, forward and backward."""
    lengths = [130, 1, 17]
    edges = torch.tensor([0, *itertools.accumulate(lengths)], dtype=torch.int32).to(device)
    generator = torch.Generator().manual_seed(0)
    drawn = torch.randn(4, sum(lengths), 2, head_width, generator=generator).to(dtype)

    def results(values: Tensor) -> Tensor:
        inputs = values[:3].requires_grad_()
        q, k, v = inputs.unbind()
        if values.is_cpu:
            attended = looped_attention(q, k, v, (lengths, lengths))
        else:
            attended = flash_attention(q, k, v, edges=(edges, edges), longest=(130, 130))
        (gradients,) = torch.autograd.grad(attended, inputs, values[3])
        return torch.cat([attended[None].detach(), gradients]).float().cpu()

    actual, expected = results(drawn.to(device)), results(drawn.float())
    error = (actual - expected).norm() / expected.norm()
    if not error < 0.03:
        raise ArithmeticError(f"its self-check is off by {error:.1e}")
