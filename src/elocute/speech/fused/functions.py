"""The kernels as differentiable functions. Frames are float32, [N, ...], and lie end to end."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import Function, once_differentiable

from elocute.loss.cpu._threads import map_ranges
from elocute.nn.layers import DropoutDraws
from elocute.speech.fused import kernels

# The least work that is worth waking a thread for, in values.
_LEAST_VALUES = 2**18
_LEAST_CONVOLVED = 2**15


def _array(x: Tensor) -> np.ndarray:
    return x.detach().contiguous().numpy()


def _by_frames(
    kernel: Callable[..., None], width: int, of_frames: Sequence[np.ndarray], *shared: object
) -> None:
    """Each thread gets a part of every array in `of_frames`."""

    def work(start: int, stop: int) -> None:
        kernel(*(x[start:stop] for x in of_frames), *shared)

    map_ranges(work, len(of_frames[0]), _LEAST_VALUES // width)


def _by_utterances(
    kernel: Callable[..., Any], edges: np.ndarray, x: np.ndarray, *rest: object
) -> list[Any]:
    def work(start: int, stop: int) -> Any:
        return kernel(edges[start : stop + 1], x, *rest)

    count = len(edges) - 1
    return map_ranges(work, count, _LEAST_CONVOLVED * count // x[:, 0].size)


class AddDropped(Function):
    """`x + weight * dropout(branch)`."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, branch: Tensor, weight: float, draws: DropoutDraws, rows: np.ndarray
    ) -> Tensor:
        ctx.save_for_backward(draws.values)
        ctx.rows, ctx.rule = rows, (np.int16(draws.least), np.float32(weight * draws.scale))
        out = x.new_empty(x.shape)
        of_frames = _array(x), _array(branch), out.numpy(), rows
        _by_frames(kernels.add_dropped, x.shape[1], of_frames, draws.values.numpy(), *ctx.rule)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (draws,) = ctx.saved_tensors
        dropped = grad.new_empty(grad.shape)
        of_frames = _array(grad), dropped.numpy(), ctx.rows
        _by_frames(kernels.drop, grad.shape[1], of_frames, draws.numpy(), *ctx.rule)
        return grad, dropped, None, None, None


def _spread(x: Tensor, rows: np.ndarray, count: int) -> Tensor:
    spread = x.new_zeros(count, *x.shape[1:])
    spread.numpy()[rows] = _array(x)  # numpy copies whole rows, and torch each value
    return spread


class Spread(Function):
    """Puts the frames in these `rows` of `count`, with zeros in the others."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, rows: np.ndarray, count: int) -> Tensor:
        ctx.rows = rows
        return _spread(x, rows, count)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return grad.contiguous().index_select(0, torch.from_numpy(ctx.rows)), None, None


class Gather(Function):
    """Undoes `Spread`."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, rows: np.ndarray) -> Tensor:
        ctx.rows, ctx.count = rows, len(x)
        return x.contiguous().index_select(0, torch.from_numpy(rows))

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return _spread(grad, ctx.rows, ctx.count), None


def _halves(heads: Tensor) -> np.ndarray:
    """[..., heads, size] -> [rows, heads, 2, size / 2], sharing memory if it is contiguous."""
    return _array(heads).reshape(-1, heads.shape[-2], 2, heads.shape[-1] // 2)


class RotateAndSpread(Function):
    """Queries and keys [N, 2, heads, size] -> each of the two, with rotary positions, spread."""

    @staticmethod
    def forward(
        ctx: Any, both: Tensor, cosines: Tensor, sines: Tensor, rows: np.ndarray, count: int
    ) -> tuple[Tensor, ...]:
        """`cosines` and `sines` are [N, size / 2]."""
        ctx.rows, ctx.cosines, ctx.sines = rows, _array(cosines), _array(sines)
        frames, _, heads, size = both.shape
        outs = tuple(both.new_zeros(count, heads, size) for _ in range(2))
        for which, out in enumerate(outs):
            of_frames = np.arange(which, 2 * frames, 2), rows, ctx.cosines, ctx.sines
            _by_frames(kernels.rotate, heads * size, of_frames, _halves(both), _halves(out))
        return outs

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        frames, (_, heads, size) = len(ctx.rows), grads[0].shape
        both = grads[0].new_empty(frames, 2, heads, size)
        for which, grad in enumerate(grads):
            of_frames = ctx.rows, np.arange(which, 2 * frames, 2), ctx.cosines, -ctx.sines
            _by_frames(kernels.rotate, heads * size, of_frames, _halves(grad), _halves(both))
        return both, None, None, None, None


class GateAndConvolve(Function):
    """A gated linear unit and a depthwise convolution, which sees zeros beyond an utterance."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, taps: Tensor, bias: Tensor, left: int, edges: np.ndarray
    ) -> Tensor:
        """`x` is [N, values and gates, width], and `taps` [kernel size, width]."""
        ctx.save_for_backward(x, taps)
        ctx.left, ctx.edges = left, edges
        out = x.new_empty(len(x), x.shape[2])
        arguments = _array(x), _array(taps), _array(bias), left, out.numpy()
        _by_utterances(kernels.gate_and_convolve, edges, *arguments)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, taps = ctx.saved_tensors
        x_grad = x.new_empty(x.shape)
        arguments = _array(x), _array(taps), ctx.left, _array(grad), x_grad.numpy()
        parts = _by_utterances(kernels.gate_and_convolve_backward, ctx.edges, *arguments)
        sums = torch.from_numpy(np.sum(parts, 0))
        return x_grad, sums[:-1], sums[-1], None, None
