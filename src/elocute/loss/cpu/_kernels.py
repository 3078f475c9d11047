"""The CPU kernels: every pass over the nodes' vectors, other than the matrix products.

Each runs on one thread without the GIL. `enc` and `pred` come with their first two axes merged.
"""

from typing import NamedTuple

import numpy as np
from numba import njit
from numpy import ndarray

from elocute.loss._dropout import GOLDEN, MIX_FIRST, MIX_SECOND, WORD
from elocute.loss.cpu._math import OPTIONS, exp, f32, log_sum_exp, logit_less, tanh

u32 = np.uint32


class Inputs(NamedTuple):
    """A `Joiner` as the kernels take it."""

    enc: ndarray
    pred: ndarray
    frames: int
    rows: int
    tanh: bool
    seeds: ndarray
    unit_keys: ndarray
    threshold: int  # of the dropout mask; 0 keeps everything
    keep_probability: float


@njit(forceinline=True, **OPTIONS)
def _mix(word: int) -> int:
    word &= WORD
    word = ((word ^ (word >> 16)) * MIX_FIRST) & WORD
    word = ((word ^ (word >> 15)) * MIX_SECOND) & WORD
    return word ^ (word >> 16)


@njit(**OPTIONS)
def addresses_of(
    nodes: ndarray, starts: ndarray, heights: ndarray, frames: int, rows: int
) -> ndarray:
    addresses = np.empty_like(nodes)
    b = np.searchsorted(starts, nodes[0], "right") - 1
    for i, node in enumerate(nodes):
        while b + 1 < len(starts) and node >= starts[b + 1]:
            b += 1
        t, u = divmod(node - starts[b], heights[b])
        addresses[i] = (b * frames + t) * rows + u
    return addresses


@njit(forceinline=True, **OPTIONS)
def _pred_row(address: int, frames: int, rows: int) -> int:
    return address // (frames * rows) * rows + address % rows


@njit(forceinline=True, **OPTIONS)
def _drop(inputs: Inputs, address: int, values: ndarray) -> None:
    """Applies the node's dropout mask in place; `_dropout` defines it."""
    b, t = divmod(address // inputs.rows, inputs.frames)
    mixed = _mix(_mix(_mix(inputs.seeds[b]) + t) + address % inputs.rows)
    shift, scale = u32(mixed), u32(_mix(mixed + GOLDEN) | 1)
    threshold = u32(inputs.threshold)
    gain = f32(1 / inputs.keep_probability)
    keys = inputs.unit_keys
    for h in range(len(values)):
        values[h] *= gain if u32(scale * u32(keys[h]) + shift) >= threshold else f32(0)


@njit(**OPTIONS)
def activate(inputs: Inputs, addresses: ndarray, hidden: ndarray) -> None:
    for i, address in enumerate(addresses):
        enc = inputs.enc[address // inputs.rows]
        pred = inputs.pred[_pred_row(address, inputs.frames, inputs.rows)]
        out = hidden[i]
        if inputs.tanh:
            for h in range(len(out)):
                out[h] = tanh(enc[h] + pred[h])
        else:
            for h in range(len(out)):
                total = enc[h] + pred[h]
                out[h] = f32(0) if total < 0 else total
        if inputs.threshold:
            _drop(inputs, address, out)


class RowSums(NamedTuple):
    """Where a thread adds the gradient of `enc` or of `pred`.

    The thread before it may touch its first rows too, so it sums those apart.
    """

    shared: ndarray
    apart: ndarray
    first: int  # the row that `apart` starts at


@njit(forceinline=True, **OPTIONS)
def _add_to_row(sums: RowSums, row: int, values: ndarray, gain: np.float32) -> None:
    is_apart = row - sums.first < len(sums.apart)
    total = sums.apart[row - sums.first] if is_apart else sums.shared[row]
    for h in range(len(values)):
        total[h] += gain * values[h]


@njit(**OPTIONS)
def scatter(
    inputs: Inputs,
    addresses: ndarray,
    hidden: ndarray,
    grad_hidden: ndarray,
    grad_enc: RowSums,
    grad_pred: RowSums,
    gain: float,
) -> None:
    """Takes `grad_hidden` back through dropout and the activation, and adds it to both inputs."""
    keep = f32(inputs.keep_probability)
    for i, address in enumerate(addresses):
        value, gradient = hidden[i], grad_hidden[i]
        if inputs.threshold:
            _drop(inputs, address, gradient)
        if inputs.tanh:
            for h in range(len(value)):
                gradient[h] *= f32(1) - (value[h] * keep) * (value[h] * keep)
        else:
            for h in range(len(value)):
                gradient[h] *= f32(1) if value[h] > 0 else f32(0)
        _add_to_row(grad_enc, address // inputs.rows, gradient, f32(gain))
        _add_to_row(grad_pred, _pred_row(address, inputs.frames, inputs.rows), gradient, f32(gain))


class ArcLookup(NamedTuple):
    """Finds a node's two arcs among its logits."""

    bias: ndarray  # yet to be added to them: it costs less here than in the product
    labels: ndarray
    blank: int
    frames: int
    rows: int


@njit(**OPTIONS)
def score(
    lookup: ArcLookup,
    nodes: ndarray,
    addresses: ndarray,
    logits: ndarray,
    positions: ndarray,
    scores: tuple[ndarray, ndarray, ndarray, ndarray],
) -> None:
    """`logits[positions[i]]` belongs to `nodes[i]`."""
    blank_scores, label_scores, norms, duration_scores = scores
    bias, blank = lookup.bias, lookup.blank
    classes = len(bias) - duration_scores.shape[1]
    for i, node in enumerate(nodes):
        row = logits[positions[i]]
        label = lookup.labels[_pred_row(addresses[i], lookup.frames, lookup.rows)]
        norm = log_sum_exp(row[:classes], bias)
        norms[node] = norm
        blank_scores[node] = logit_less(row[blank], bias[blank], norm)
        label_scores[node] = logit_less(row[label], bias[label], norm)
        if classes < len(row):
            norm = log_sum_exp(row[classes:], bias[classes:])
            for v in range(classes, len(row)):
                duration_scores[node, v - classes] = logit_less(row[v], bias[v], norm)


@njit(**OPTIONS)
def differentiate(
    lookup: ArcLookup,
    nodes: ndarray,
    addresses: ndarray,
    logits: ndarray,
    positions: ndarray,
    weights: tuple[ndarray, ndarray, ndarray, ndarray],
    gradient: ndarray,
    destinations: ndarray,
) -> None:
    """Writes the gradient of `logits[positions[i]]` to `gradient[destinations[i]]`."""
    blank_weights, label_weights, norms, duration_weights = weights
    bias = lookup.bias
    classes = len(bias) - duration_weights.shape[1]
    for i, node in enumerate(nodes):
        row, out = logits[positions[i]], gradient[destinations[i]]
        weight, norm = blank_weights[node] + label_weights[node], norms[node]
        for v in range(classes):
            out[v] = weight * exp(logit_less(row[v], bias[v], norm))
        if classes < len(row):
            own = duration_weights[node]
            total, norm = own.sum(), log_sum_exp(row[classes:], bias[classes:])
            for v in range(classes, len(row)):
                out[v] = total * exp(logit_less(row[v], bias[v], norm)) - own[v - classes]
        if abs(weight) < 1e-4:  # only then can a product come near the denormals
            for v in range(len(row)):
                out[v] = f32(0) if abs(out[v]) < f32(1e-30) else out[v]
        label = lookup.labels[_pred_row(addresses[i], lookup.frames, lookup.rows)]
        out[lookup.blank] -= blank_weights[node]
        out[label] -= label_weights[node]
