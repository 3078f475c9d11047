"""Sequences that lie end to end, with no padding, and attention within each."""

import functools
import itertools
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

from elocute.nn.layers import length_mask
from elocute.runtime.devices import has_bfloat16, upload
from elocute.runtime.errors import gist, is_out_of_memory
from elocute.runtime.messages import log

_HEAD_MULTIPLE = 8  # a GPU's fused attention takes no other widths
_WIDEST_HEAD = 256
_LEAST_PADDING = 0.2  # packing has a cost of its own


class Packing:
    """Made from lengths on the host, so that no size is read back from the device."""

    def __init__(
        self, lengths: Sequence[int], device: torch.device, padded_length: int | None = None
    ) -> None:
        self.lengths = list(lengths)
        self.longest = max(lengths)
        self._padded_shape = len(lengths), padded_length or self.longest
        is_real = length_mask(torch.tensor(lengths), self._padded_shape[1])
        self._places = upload(is_real.flatten().nonzero()[:, 0], device)
        edges = [0, *itertools.accumulate(lengths)]
        self.edges = upload(torch.tensor(edges, dtype=torch.int32), device)

    def positions(self) -> Tensor:
        """[N]: each item's place in its own sequence."""
        return self._places % self._padded_shape[1]

    def packed(self, padded: Tensor) -> Tensor:
        """[B, T, ...] -> [N, ...]."""
        return padded.flatten(0, 1).index_select(0, self._places)

    def padded(self, packed: Tensor) -> Tensor:
        """The reverse, with zeros for padding."""
        count, length = self._padded_shape
        zeros = packed.new_zeros(count * length, *packed.shape[1:])
        return zeros.index_copy_(0, self._places, packed).unflatten(0, (count, length))


def is_worth_packing(lengths: Tensor, padded_length: int) -> bool:
    return bool(lengths.float().mean() < (1 - _LEAST_PADDING) * padded_length)


def packed(padded: Tensor, lengths: Sequence[int]) -> Tensor:
    return Packing(lengths, padded.device, padded.shape[1]).packed(padded)


def _widened(heads: Tensor) -> Tensor:
    """Zeros change no score."""
    shortfall = -heads.shape[-1] % _HEAD_MULTIPLE
    return functional.pad(heads, (0, shortfall)) if shortfall else heads


def attention(
    queries: Tensor, keys: Tensor, values: Tensor, mask: Tensor | None = None, causal: bool = False
) -> Tensor:
    """Each is [B, T, heads, size]."""
    size = queries.shape[3]
    attend = functools.partial(functional.scaled_dot_product_attention, is_causal=causal)
    q, k, v = (x.transpose(1, 2) for x in (queries, keys, values))
    if q.is_cuda and size % _HEAD_MULTIPLE:
        mixtures = attend(_widened(q), _widened(k), _widened(v), mask, scale=size**-0.5)
        return mixtures[..., :size].transpose(1, 2)
    return attend(q, k, v, mask).transpose(1, 2)


def flash_attention(
    inputs: Sequence[Tensor],
    edges: tuple[Tensor, Tensor],
    longest: tuple[int, int],
    causal: bool = False,
    dropout: float = 0.0,
) -> Tensor:
    """Of queries, keys and values [N, heads, size]. The pairs are the queries' and the keys'.

    torch's own wrapper of this operator has no dropout.
    """
    size = inputs[0].shape[2]
    mixtures = torch.ops.aten._flash_attention_forward(
        *map(_widened, inputs), *edges, *longest, dropout, causal, False, scale=size**-0.5
    )[0]
    return mixtures[..., :size]


def _one_by_one(inputs: Sequence[Tensor], lengths: Sequence[list[int]], causal: bool) -> Tensor:
    if inputs[0].is_cpu:  # in bfloat16, it would compile a kernel for each new length
        inputs = [x.float() for x in inputs]
    parts = (x[None].split(sizes, 1) for x, sizes in zip(inputs, lengths, strict=True))
    with torch.autocast("cpu", enabled=False):
        mixtures = [attention(q, k, v, causal=causal) for q, k, v in zip(*parts, strict=True)]
    return torch.cat(mixtures, 1).squeeze(0)


def packed_attention(
    inputs: Sequence[Tensor], queries: Packing, keys: Packing, causal: bool, is_flash: bool
) -> Tensor:
    """Each sequence of queries sees its own keys. `is_flash` is what `has_flash` says."""
    if is_flash:
        edges = queries.edges, keys.edges
        return flash_attention(inputs, edges, (queries.longest, keys.longest), causal)
    # A compiler would make a program for each list of lengths.
    loop = torch.compiler.disable(_one_by_one) if torch.compiler.is_compiling() else _one_by_one
    return loop(inputs, (queries.lengths, keys.lengths, keys.lengths), causal)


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
    """Against the CPU, forward and backward."""
    packing = Packing([130, 1, 17], device)
    generator = torch.Generator().manual_seed(0)
    drawn = torch.randn(4, sum(packing.lengths), 2, head_width, generator=generator).to(dtype)

    def results(values: Tensor, is_flash: bool) -> Tensor:
        inputs = values[:3].requires_grad_()
        mixtures = packed_attention(inputs.unbind(), packing, packing, False, is_flash)
        (gradients,) = torch.autograd.grad(mixtures, inputs, values[3])
        return torch.cat([mixtures[None].detach(), gradients]).float().cpu()

    actual, expected = results(drawn.to(device), True), results(drawn.float(), False)
    if not (error := (actual - expected).norm() / expected.norm()) < 0.03:
        raise ArithmeticError(f"its self-check is off by {error:.1e}")
