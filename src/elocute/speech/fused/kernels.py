"""The kernels. Each runs on one thread without the GIL, over frames that lie end to end.

`rows` gives each frame's row in a tensor that may have padding too. `edges` gives the first frame
of each utterance, and the end of the last.
"""

import numpy as np
from numba import njit
from numpy import ndarray

from elocute.loss.cpu._math import OPTIONS, exp, f32


@njit(**OPTIONS)
def add_dropped(
    x: ndarray,
    branch: ndarray,
    out: ndarray,
    rows: ndarray,
    draws: ndarray,
    least: np.int16,
    scale: np.float32,
) -> None:
    """A value of `branch` is kept if its draw is at least `least`."""
    for t, row in enumerate(rows):
        for c in range(x.shape[1]):
            out[t, c] = x[t, c] + branch[t, c] * (scale if draws[row, c] >= least else f32(0))


@njit(**OPTIONS)
def drop(
    x: ndarray, out: ndarray, rows: ndarray, draws: ndarray, least: np.int16, scale: np.float32
) -> None:
    for t, row in enumerate(rows):
        for c in range(x.shape[1]):
            out[t, c] = x[t, c] * (scale if draws[row, c] >= least else f32(0))


@njit(**OPTIONS)
def rotate(
    sources: ndarray,
    targets: ndarray,
    cosines: ndarray,
    sines: ndarray,
    x: ndarray,
    out: ndarray,
) -> None:
    """Turns each head of `x[sources[t]]` by frame t's angles, into `out[targets[t]]`.

    `x` and `out` are [rows, heads, 2, half a head].
    """
    for t in range(len(sources)):
        source, target = sources[t], targets[t]
        for head in range(x.shape[1]):
            for i in range(x.shape[3]):
                first, second = x[source, head, 0, i], x[source, head, 1, i]
                out[target, head, 0, i] = first * cosines[t, i] - second * sines[t, i]
                out[target, head, 1, i] = second * cosines[t, i] + first * sines[t, i]


@njit(forceinline=True, **OPTIONS)
def _sigmoid(x: np.float32) -> np.float32:
    decay = exp(-abs(x))
    return (decay if x < 0 else f32(1)) / (f32(1) + decay)


@njit(**OPTIONS)
def gate_and_convolve(
    edges: ndarray, x: ndarray, taps: ndarray, bias: ndarray, left: int, out: ndarray
) -> None:
    """`x` is [N, values and gates, width]. The first of the `taps` is `left` frames back."""
    size, width = taps.shape
    for utterance in range(len(edges) - 1):
        start, frames = edges[utterance], edges[utterance + 1] - edges[utterance]
        gated = np.empty((frames, width), f32)
        for t in range(frames):
            for c in range(width):
                gated[t, c] = x[start + t, 0, c] * _sigmoid(x[start + t, 1, c])
        for t in range(frames):
            for c in range(width):
                out[start + t, c] = bias[c]
            for k in range(max(left - t, 0), min(frames + left - t, size)):
                for c in range(width):
                    out[start + t, c] += taps[k, c] * gated[t + k - left, c]


@njit(**OPTIONS)
def gate_and_convolve_backward(
    edges: ndarray, x: ndarray, taps: ndarray, left: int, out_grad: ndarray, x_grad: ndarray
) -> ndarray:
    """Returns these utterances' gradients of the taps and, in one more row, of the bias."""
    size, width = taps.shape
    sums = np.zeros((size + 1, width), f32)
    gate, gated, gated_grad = np.empty(width, f32), np.empty(width, f32), np.empty(width, f32)
    for utterance in range(len(edges) - 1):
        start, stop = edges[utterance], edges[utterance + 1]
        for t in range(start, stop):
            for c in range(width):
                gate[c] = _sigmoid(x[t, 1, c])
                gated[c] = x[t, 0, c] * gate[c]
            for c in range(width):
                gated_grad[c] = 0
                sums[size, c] += out_grad[t, c]
            for k in range(max(t + left - stop + 1, 0), min(t + left - start + 1, size)):
                for c in range(width):
                    grad = out_grad[t + left - k, c]
                    gated_grad[c] += taps[k, c] * grad
                    sums[k, c] += gated[c] * grad
            for c in range(width):
                x_grad[t, 0, c] = gated_grad[c] * gate[c]
            for c in range(width):
                x_grad[t, 1, c] = gated_grad[c] * gated[c] * (f32(1) - gate[c])
    return sums
