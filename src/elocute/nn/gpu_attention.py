"""A GPU's kernels for attention over sequences that lie end to end.

Each must agree with the CPU on a small batch before it is used.
"""

import functools
import itertools
from collections.abc import Hashable
from typing import Protocol

import torch
from torch import Tensor
from torch.nn import functional

from elocute.nn.attention import widened
from elocute.runtime.devices import has_bfloat16
from elocute.runtime.errors import gist, is_out_of_memory
from elocute.runtime.messages import log

_WIDEST_HEAD = 256
_CHECKED_QUERIES = [130, 1, 17]
_CHECKED_KEYS = [9, 70, 131]
_TOLERANCE = 0.03


class PackedKernel(Hashable, Protocol):
    def __call__(
        self,
        queries: Tensor,
        keys: Tensor,
        values: Tensor,
        *,
        edges: tuple[Tensor, Tensor],
        longest: tuple[int, int],
        causal: bool = False,
    ) -> Tensor:
        """Each is [N, heads, size]. The pairs are the queries' and the keys'."""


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
    """For half precision, from Ampere on. It calls the operator, whose wrapper has no dropout."""
    size = queries.shape[2]
    q, k, v = widened(queries), widened(keys), widened(values)
    attended = torch.ops.aten._flash_attention_forward(
        q, k, v, *edges, *longest, dropout, causal, False, scale=size**-0.5
    )[0]
    return attended[..., :size]


def efficient_attention(
    queries: Tensor,
    keys: Tensor,
    values: Tensor,
    *,
    edges: tuple[Tensor, Tensor],
    longest: tuple[int, int],
    causal: bool = False,
) -> Tensor:
    """torch's memory-efficient kernel, which also takes float32 and older GPUs."""
    size = queries.shape[2]
    q, k, v = (widened(x)[None] for x in (queries, keys, values))
    attended = torch.ops.aten._efficient_attention_forward(
        q, k, v, None, *edges, *longest, 0.0, int(causal), True, scale=size**-0.5
    )[0]
    return attended.squeeze(0)[..., :size]


def packed_kernel(device: torch.device, head_width: int) -> PackedKernel | None:
    """The quickest that takes what linear layers give here, under the present autocast."""
    if device.type != "cuda" or head_width > _WIDEST_HEAD:
        return None
    dtype = torch.get_autocast_dtype("cuda") if torch.is_autocast_enabled("cuda") else torch.float32
    kernels: list[PackedKernel] = [efficient_attention]
    if dtype != torch.float32 and has_bfloat16(device):  # flash and bfloat16 both came with Ampere
        kernels.insert(0, flash_attention)
    return next((x for x in kernels if _works(x, device, dtype, head_width)), None)


@functools.cache
def _works(kernel: PackedKernel, device: torch.device, dtype: torch.dtype, head_width: int) -> bool:
    try:
        for causal in (False, True):
            self_check(kernel, device, dtype, head_width, causal)
    except Exception as error:
        if is_out_of_memory(error):
            raise
        name = "flash" if kernel is flash_attention else "memory-efficient"
        log.warning("%s attention does not work here (%s); attention is slower", name, gist(error))
        return False
    return True


def _one_by_one(inputs: list[Tensor], lengths: list[list[int]], causal: bool) -> Tensor:
    parts = (x.transpose(0, 1).split(sizes, 1) for x, sizes in zip(inputs, lengths, strict=True))
    attend = functools.partial(functional.scaled_dot_product_attention, is_causal=causal)
    return torch.cat(list(map(attend, *parts)), 1).transpose(0, 1)


@torch.inference_mode(False)
@torch.enable_grad()
def self_check(
    kernel: PackedKernel, device: torch.device, dtype: torch.dtype, head_width: int, causal: bool
) -> None:
    """Raises if the kernel disagrees with the CPU, forward or backward."""
    of_keys = _CHECKED_QUERIES if causal else _CHECKED_KEYS
    lengths = [_CHECKED_QUERIES, of_keys, of_keys]
    generator = torch.Generator().manual_seed(0)
    drawn = [torch.randn(sum(x), 2, head_width, generator=generator).to(dtype) for x in lengths]
    on_cpu = [x.to(torch.float32, copy=True).requires_grad_() for x in drawn]
    on_gpu = [x.to(device, copy=True).requires_grad_() for x in drawn]
    query_edges, key_edges = (
        torch.tensor([0, *itertools.accumulate(x)], dtype=torch.int32).to(device)
        for x in lengths[:2]
    )

    def with_gradients(attended: Tensor, inputs: list[Tensor]) -> Tensor:
        gradients = torch.autograd.grad(attended, inputs, inputs[0].detach())
        return torch.cat([attended.detach(), *gradients]).float().cpu()

    longest = max(_CHECKED_QUERIES), max(of_keys)
    attended = kernel(*on_gpu, edges=(query_edges, key_edges), longest=longest, causal=causal)
    actual = with_gradients(attended, on_gpu)
    expected = with_gradients(_one_by_one(on_cpu, lengths, causal), on_cpu)
    error = (actual - expected).norm() / expected.norm()
    if not error < _TOLERANCE:
        raise ArithmeticError(f"its self-check is off by {error:.1e}")
