"""The layout under which a block's operations are fused, and the choice of it."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from elocute.nn.layers import DropoutDraws, is_compiled, is_traced
from elocute.nn.packing import Layout, PackedLayout, Packing
from elocute.nn.positions import Rotary

_LEAST_VALUES = 2**15  # in a block's input; with fewer, calling a kernel costs more than it saves
_SHORT_FRAMES = 256
_MOST_CHANNELS = 64
_TILE_COLUMNS = 8


def _has_quick_products() -> bool:
    """Our own small products are written for x86's vectors. Elsewhere torch's may be quicker."""
    return torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")


class FusedLayout:
    """Frames lie end to end, [N, width], so no work goes into padding.

    Attention and dropout's draws keep to the `plain` layout, so the results are the same as under
    that, but for rounding.
    """

    def __init__(self, plain: Layout, lengths: list[int], padded_length: int) -> None:
        from elocute.speech.fused import functions  # inference does without numba

        self._functions = functions
        self._plain = plain
        self._padded_shape = len(lengths), padded_length
        packing = Packing(lengths, torch.device("cpu"), padded_length)
        self.positions = packing.positions()
        self._edges = packing.edges.long().numpy()
        self._padded_rows = packing.indices.numpy()
        self._is_packed = isinstance(plain, PackedLayout)
        self._plain_shape = (sum(lengths),) if self._is_packed else self._padded_shape
        self._plain_rows = np.arange(sum(lengths)) if self._is_packed else self._padded_rows
        # A streaming encoder's mask differs from query to query.
        sees_all = isinstance(plain, PackedLayout) or plain.mask is None or plain.mask.shape[2] == 1
        self._is_short = sees_all and max(lengths) <= _SHORT_FRAMES and _has_quick_products()

    def pack(self, padded: Tensor) -> Tensor:
        return self._functions.Gather.apply(padded.flatten(0, 1), self._padded_rows)

    def pad(self, x: Tensor) -> Tensor:
        spread = self._functions.Spread.apply(x, self._padded_rows, math.prod(self._padded_shape))
        return spread.unflatten(0, self._padded_shape)

    def add_dropped(self, x: Tensor, branch: Tensor, weight: float, rate: float) -> Tensor:
        draws = DropoutDraws.of((math.prod(self._plain_shape), x.shape[1]), rate)
        return self._functions.AddDropped.apply(x, branch, weight, draws, self._plain_rows)

    def attend_rotated(self, both: Tensor, values: Tensor, rotary: Rotary) -> Tensor:
        """`both` has the queries and the keys, [N, 2, heads, size]. `rotary` is of `positions`."""
        cosines, sines = (x.flatten(1).chunk(2, 1)[1] for x in rotary)
        if self._is_short:
            from elocute.speech.fused.attention import ShortAttention

            angles = torch.stack([cosines, sines], 1)
            return ShortAttention.apply(both.flatten(1, 2), values, angles, self._edges)
        rotate = self._functions.RotateAndSpread.apply
        rotated = rotate(both, cosines, sines, self._plain_rows, math.prod(self._plain_shape))
        queries, keys = (x.unflatten(0, self._plain_shape) for x in rotated)
        if self._is_packed:
            return self._plain.attend(queries, keys, values)
        return self.pack(self._plain.attend(queries, keys, self.pad(values)))

    def gate_and_convolve(self, x: Tensor, depthwise: nn.Conv2d, left: int) -> Tensor:
        """[N, 2 * width] -> [N, width]. The convolution reaches `left` frames back."""
        taps = depthwise.weight.flatten(1).T
        bias = x.new_zeros(taps.shape[1]) if depthwise.bias is None else depthwise.bias
        convolve = self._functions.GateAndConvolve.apply
        return convolve(x.unflatten(1, (2, -1)), taps, bias, left, self._edges)


BlockLayout = Layout | FusedLayout


def _is_worth_fusing(x: Tensor) -> bool:
    """Only shapes and the kind of processor decide, so runs repeat."""
    if is_traced() or torch.compiler.is_compiling() or not torch.is_grad_enabled():
        return False
    is_float32 = x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    return x.is_cpu and is_float32 and x.numel() >= _LEAST_VALUES


def fused_if_quicker(plain: Layout, blocks: nn.Module, x: Tensor, counts: Tensor) -> BlockLayout:
    """For `blocks` whose input is `x` [B, T, width]. The compiler cannot follow numba's kernels."""
    if any(map(is_compiled, blocks.children())):
        return plain
    return FusedLayout(plain, counts.tolist(), x.shape[1]) if _is_worth_fusing(x) else plain


def fuses_subsampling(features: Tensor, channels: int) -> bool:
    """Whether `subsampling.subsample` takes these, and is quicker than torch's convolutions."""
    if not _is_worth_fusing(features) or features.requires_grad:
        return False
    return channels % _TILE_COLUMNS == 0 and channels <= _MOST_CHANNELS and _has_quick_products()


def add_branch(
    x: Tensor, branch: Tensor, dropout: nn.Dropout, layout: BlockLayout, weight: float = 1
) -> Tensor:
    """`x + weight * dropout(branch)`."""
    if isinstance(layout, FusedLayout) and dropout.training and dropout.p:
        return layout.add_dropped(x, branch, weight, dropout.p)
    if weight != 1 and is_traced():  # LiteRT's converter takes no `alpha`
        return x + weight * dropout(branch)
    return x.add(dropout(branch), alpha=weight)
