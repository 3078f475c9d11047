"""The Conformer's two convolutions of stride 2 and their ReLUs, a few frames at a time.

The image between the two is the largest tensor of a step. Here it is never stored: each piece is
made in the cache, and made again for the gradient. A piece is kept as four phases, by whether its
time and its bin are odd. Each of the second convolution's taps is then a product with one phase.
"""

from typing import Any

import numpy as np
import torch
from numba import njit
from numpy import ndarray
from torch import Tensor
from torch.autograd.function import Function, once_differentiable
from torch.nn import functional

from elocute.loss.cpu._math import OPTIONS, f32
from elocute.loss.cpu._threads import map_ranges
from elocute.speech.fused.products import ROWS, add_product

_PIECE_FRAMES = 16
_LEAST_PIECES = 4  # for a thread
_TAPS = 9
_PATCH = 12  # the taps, a 1 for the bias, and zeros up to whole tiles


@njit(**OPTIONS)
def _first_convolution(features: ndarray, frames: int, first: ndarray) -> tuple[ndarray, ndarray]:
    """Its patches and its image, each [4 * places, ...], for so many frames of output."""
    bins = features.shape[1] // 4
    places = (frames + 1) * bins + ROWS
    patches = np.zeros((4 * places, _PATCH), f32)
    for phase in range(4):
        for t in range(frames + 1):
            for tap in range(_TAPS):
                line = features[4 * t + 2 * (phase // 2) + tap // 3, 2 * (phase % 2) + tap % 3 :]
                of_line = patches[phase * places + t * bins :]
                for f in range(bins):
                    of_line[f, tap] = line[4 * f]
    for place in range(len(patches)):
        patches[place, _TAPS] = 1
    image = np.zeros((len(patches), first.shape[1]), f32)
    add_product(patches[:, : _TAPS + 1], first, image)
    flat = image.reshape(-1)
    for i in range(len(flat)):
        flat[i] = f32(0) if flat[i] < 0 else flat[i]
    return patches, image


@njit(**OPTIONS)
def _under_tap(image: ndarray, tap: int, bins: int, count: int) -> ndarray:
    """The rows that one of the second convolution's taps meets, for `count` outputs."""
    t, f = divmod(tap, 3)
    start = (2 * (t % 2) + f % 2) * (len(image) // 4) + t // 2 * bins + f // 2
    return image[start : start + count]


@njit(**OPTIONS)
def _forward(
    pieces: ndarray, features: ndarray, first: ndarray, second: ndarray, bias: ndarray, out: ndarray
) -> None:
    bins, channels = features.shape[2] // 4, len(bias)
    for piece in range(len(pieces)):
        row, start, frames = pieces[piece, 0], pieces[piece, 1], pieces[piece, 2]
        _, image = _first_convolution(features[row, 4 * start :], frames, first)
        sums = np.zeros((frames * bins, channels), f32)
        for tap in range(_TAPS):
            add_product(_under_tap(image, tap, bins, len(sums)), second[tap], sums)
        for t in range(frames):
            for f in range(out.shape[2]):
                for c in range(channels):
                    value = sums[t * bins + f, c] + bias[c]
                    out[row, start + t, f, c] = f32(0) if value < 0 else value


@njit(**OPTIONS)
def _backward(
    pieces: ndarray, features: ndarray, first: ndarray, second: ndarray, out: ndarray, grad: ndarray
) -> tuple[ndarray, ndarray, ndarray]:
    """Here `second` is [taps, outputs, inputs]. Its gradient is [taps, inputs, outputs]."""
    bins, channels = features.shape[2] // 4, out.shape[3]
    first_grad = np.zeros((_PATCH, channels), f32)
    second_grad = np.zeros((_TAPS, channels, channels), f32)
    bias_grad = np.zeros(channels, f32)
    for piece in range(len(pieces)):
        row, start, frames = pieces[piece, 0], pieces[piece, 1], pieces[piece, 2]
        patches, image = _first_convolution(features[row, 4 * start :], frames, first)
        count = frames * bins
        sums_grad = np.zeros((count, channels), f32)
        for t in range(frames):
            for f in range(out.shape[2]):
                for c in range(channels):
                    value = grad[row, start + t, f, c] * f32(out[row, start + t, f, c] > 0)
                    sums_grad[t * bins + f, c] = value
                    bias_grad[c] += value
        image_grad = np.zeros((len(image), channels), f32)
        for tap in range(_TAPS):
            add_product(_under_tap(image, tap, bins, count).T, sums_grad, second_grad[tap])
            add_product(sums_grad, second[tap], _under_tap(image_grad, tap, bins, count))
        flat, flat_grad = image.reshape(-1), image_grad.reshape(-1)
        for i in range(len(flat)):
            flat_grad[i] *= f32(flat[i] > 0)
        add_product(patches.T, image_grad, first_grad)
    return first_grad, second_grad, bias_grad


class _Convolutions(Function):
    @staticmethod
    def forward(
        ctx: Any, features: Tensor, first: Tensor, second: Tensor, bias: Tensor, counts: list[int]
    ) -> Tensor:
        """`first` is [taps and bias, channels], and `second` [taps, inputs, outputs]."""
        batch, length, width = features.shape
        frames, bins = (length - 3) // 4, (width - 3) // 4
        out = features.new_zeros(batch, frames, bins, len(bias))
        # A piece has one more frame and bin than its output, and whole tiles of bins.
        room = 4 * (bins // ROWS + 1) * ROWS + 1 - width
        features = functional.pad(features, (0, room, 0, 2)).contiguous()
        ctx.pieces = np.array(
            [
                (row, start, min(count - start, _PIECE_FRAMES))
                for row, count in enumerate(counts)
                for start in range(0, count, _PIECE_FRAMES)
            ]
        )
        arrays = [x.detach().contiguous().numpy() for x in (features, first, second, bias, out)]
        map_ranges(lambda i, j: _forward(ctx.pieces[i:j], *arrays), len(ctx.pieces), _LEAST_PIECES)
        ctx.save_for_backward(features, first, second, out)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        features, first, second, out = ctx.saved_tensors
        arrays = [x.detach().contiguous().numpy() for x in (features, first, second.mT, out, grad)]
        parts = map_ranges(
            lambda i, j: _backward(ctx.pieces[i:j], *arrays), len(ctx.pieces), _LEAST_PIECES
        )
        of_first, *others = (torch.from_numpy(np.sum(x, 0)) for x in zip(*parts, strict=True))
        return None, of_first[: len(first)], *others, None


def subsample(features: Tensor, first: Any, second: Any, counts: list[int]) -> Tensor:
    """Through two `Conv2d`s: [B, T, F] -> [B, T / 4, F / 4, channels], zero past the `counts`."""
    with_bias = torch.cat([first.weight.flatten(1).T, first.bias[None]])
    by_tap = second.weight.flatten(2).permute(2, 1, 0)
    return _Convolutions.apply(features, with_bias, by_tap, second.bias, counts)
