"""Self-attention with rotary positions, for short utterances that lie end to end.

One head of one utterance fits in the cache. Its matrices are padded with zeros to whole tiles, and
its weights are [keys, queries], so that the softmax runs along contiguous rows of queries.
"""

from typing import Any

import numpy as np
from numba import njit
from numpy import ndarray
from torch import Tensor
from torch.autograd.function import Function, once_differentiable

from elocute.loss.cpu._math import OPTIONS, exp, f32
from elocute.loss.cpu._threads import map_ranges
from elocute.speech.fused.products import LANES, add_product

_LEAST_FRAMES = 128  # for a thread


@njit(**OPTIONS)
def _zeros(rows: int, columns: int) -> ndarray:
    return np.zeros((-(-rows // LANES) * LANES, -(-columns // LANES) * LANES), f32)


@njit(**OPTIONS)
def _transposed(x: ndarray) -> ndarray:
    out = np.empty((x.shape[1], x.shape[0]), f32)
    for i in range(x.shape[1]):
        for j in range(x.shape[0]):
            out[i, j] = x[j, i]
    return out


@njit(**OPTIONS)
def _head_of(x: ndarray, head: int) -> ndarray:
    """`x` is [T, heads, size]."""
    out = _zeros(len(x), x.shape[2])
    for t in range(len(x)):
        for i in range(x.shape[2]):
            out[t, i] = x[t, head, i]
    return out


@njit(**OPTIONS)
def _set_head(x: ndarray, head: int, values: ndarray) -> None:
    for t in range(len(x)):
        for i in range(x.shape[2]):
            x[t, head, i] = values[t, i]


@njit(**OPTIONS)
def _rotated(x: ndarray, angles: ndarray, sign: int) -> ndarray:
    """In place. `angles` is [T, cosines and sines, half a head]; a `sign` of -1 turns back."""
    half = angles.shape[2]
    for t in range(len(angles)):
        for i in range(half):
            first, second = x[t, i], x[t, half + i]
            cosine, sine = angles[t, 0, i], angles[t, 1, i] * f32(sign)
            x[t, i], x[t, half + i] = first * cosine - second * sine, second * cosine + first * sine
    return x


@njit(**OPTIONS)
def _queries_and_keys(both: ndarray, angles: ndarray, head: int) -> tuple[ndarray, ndarray]:
    """`both` has all the queries' heads, and then the keys'."""
    queries, keys = _head_of(both, head), _head_of(both, both.shape[1] // 2 + head)
    return _rotated(queries, angles, 1), _rotated(keys, angles, 1)


@njit(**OPTIONS)
def _weights(queries: ndarray, keys: ndarray, frames: int, scale: float) -> ndarray:
    weights = _zeros(frames, frames)
    add_product(keys, _transposed(queries), weights)
    width = len(weights)
    peaks, totals = weights[0].copy(), np.zeros(width, f32)
    for k in range(frames):
        for q in range(width):
            peaks[q] = max(peaks[q], weights[k, q])
    for k in range(frames):
        for q in range(width):
            weights[k, q] -= peaks[q]
    flat = weights.reshape(-1)  # one long loop is vectorised better than many short ones
    for i in range(frames * width):
        flat[i] = exp(flat[i] * f32(scale))
    for k in range(frames):
        for q in range(width):
            totals[q] += weights[k, q]
    for q in range(width):
        totals[q] = f32(1) / totals[q]
    for k in range(frames):
        for q in range(width):
            weights[k, q] *= totals[q]
    return weights


@njit(**OPTIONS)
def _product(a: ndarray, b: ndarray) -> ndarray:
    out = _zeros(len(a), b.shape[1])
    add_product(a, b, out)
    return out


@njit(**OPTIONS)
def _forward(edges: ndarray, both: ndarray, values: ndarray, angles: ndarray, out: ndarray) -> None:
    _, heads, size = values.shape
    for utterance in range(len(edges) - 1):
        i, j = edges[utterance], edges[utterance + 1]
        for head in range(heads):
            q, k = _queries_and_keys(both[i:j], angles[i:j], head)
            weights = _weights(q, k, j - i, size**-0.5)
            _set_head(out[i:j], head, _product(weights.T, _head_of(values[i:j], head)))


@njit(**OPTIONS)
def _backward(
    edges: ndarray,
    both: ndarray,
    values: ndarray,
    angles: ndarray,
    grad: ndarray,
    both_grad: ndarray,
    values_grad: ndarray,
) -> None:
    _, heads, size = values.shape
    scale = size**-0.5
    for utterance in range(len(edges) - 1):
        i, j = edges[utterance], edges[utterance + 1]
        for head in range(heads):
            q, k = _queries_and_keys(both[i:j], angles[i:j], head)
            weights, out_grad = _weights(q, k, j - i, scale), _head_of(grad[i:j], head)
            scores_grad = _product(_head_of(values[i:j], head), _transposed(out_grad))
            width = len(weights)
            means = np.zeros(width, f32)
            for key in range(j - i):
                for query in range(width):
                    means[query] += weights[key, query] * scores_grad[key, query]
            for key in range(j - i):
                for query in range(width):
                    centred = scores_grad[key, query] - means[query]
                    scores_grad[key, query] = centred * weights[key, query] * f32(scale)
            q_grad, k_grad = _product(scores_grad.T, k), _product(scores_grad, q)
            _set_head(both_grad[i:j], head, _rotated(q_grad, angles[i:j], -1))
            _set_head(both_grad[i:j], heads + head, _rotated(k_grad, angles[i:j], -1))
            _set_head(values_grad[i:j], head, _product(weights, out_grad))


def _by_utterances(kernel: Any, edges: ndarray, *tensors: Tensor) -> None:
    arrays = [x.detach().contiguous().numpy() for x in tensors]
    count = len(edges) - 1
    least = _LEAST_FRAMES * count // int(edges[-1])
    map_ranges(lambda i, j: kernel(edges[i : j + 1], *arrays), count, least)


class ShortAttention(Function):
    @staticmethod
    def forward(ctx: Any, both: Tensor, values: Tensor, angles: Tensor, edges: ndarray) -> Tensor:
        """`values` is [N, heads, size], and `both` has twice the heads."""
        ctx.save_for_backward(both, values, angles)
        ctx.edges = edges
        out = values.new_empty(values.shape)
        _by_utterances(_forward, edges, both, values, angles, out)
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        both, values, angles = ctx.saved_tensors
        grads = both.new_empty(both.shape), values.new_empty(values.shape)
        _by_utterances(_backward, ctx.edges, both, values, angles, grad, *grads)
        return *grads, None, None
