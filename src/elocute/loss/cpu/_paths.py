"""The CPU's sums over paths, in float64."""

import numpy as np
from numba import njit
from numpy import ndarray

from elocute.loss.cpu._math import CACHE, log_add

_NEGLIGIBLE = 1e-30


@njit(cache=CACHE, forceinline=True)
def _occupancy(log_occupancy: float) -> float:
    return 0.0 if log_occupancy < -69.0 else np.exp(log_occupancy)


@njit(cache=CACHE, nogil=True)
def sum_paths(
    frames: ndarray,
    lengths: ndarray,
    heights: ndarray,
    starts: ndarray,
    totals: ndarray,
    one_per_frame: bool,
    blank: ndarray,
    label: ndarray,
    blank_occupancy: ndarray,
    label_occupancy: ndarray,
) -> None:
    """Fills `totals` and the occupancies, which start as zeros."""
    for b, start in enumerate(starts):
        shape, stop = (frames[b], heights[b]), start + frames[b] * heights[b]
        totals[b] = _sum_utterance(
            blank[start:stop].reshape(shape),
            label[start:stop].reshape(shape),
            frames[b],
            lengths[b],
            one_per_frame,
            blank_occupancy[start:stop].reshape(shape),
            label_occupancy[start:stop].reshape(shape),
        )


@njit(cache=CACHE, nogil=True)
def _sum_utterance(
    blank: ndarray,
    label: ndarray,
    frames: int,
    length: int,
    one_per_frame: bool,
    blank_occupancy: ndarray,
    label_occupancy: ndarray,
) -> float:
    """Its log-probability, summed in float64."""
    advance = 1 if one_per_frame else 0  # frames that a label takes
    alpha = np.full((frames + 1, length + 1), -np.inf)
    alpha[0, 0] = 0.0
    for t in range(frames):
        for u in range(length + 1):
            alpha[t + 1, u] = log_add(alpha[t + 1, u], alpha[t, u] + blank[t, u])
            if u < length:
                reached = alpha[t, u] + label[t, u]
                alpha[t + advance, u + 1] = log_add(alpha[t + advance, u + 1], reached)
    total = alpha[frames, length]
    if total == -np.inf:
        return total

    later, beta = np.full(length + 1, -np.inf), np.empty(length + 1)
    later[length] = 0.0
    for t in range(frames - 1, -1, -1):
        after_label = later if one_per_frame else beta
        for u in range(length, -1, -1):
            by_blank = blank[t, u] + later[u]
            by_label = label[t, u] + after_label[u + 1] if u < length else -np.inf
            beta[u] = log_add(by_blank, by_label)
            blank_occupancy[t, u] = _occupancy(alpha[t, u] + by_blank - total)
            label_occupancy[t, u] = _occupancy(alpha[t, u] + by_label - total)
        later, beta = beta, later
    return total


@njit(cache=CACHE, nogil=True)
def sum_jumps(
    frames: ndarray,
    lengths: ndarray,
    heights: ndarray,
    starts: ndarray,
    totals: ndarray,
    durations: ndarray,
    scores: tuple[ndarray, ndarray, ndarray],
    occupancies: tuple[ndarray, ndarray, ndarray],
) -> None:
    """`sum_paths` for TDT. The tuples have the arrays for blank, the label and the durations."""
    for b, start in enumerate(starts):
        beta = np.full((frames[b] + 1, lengths[b] + 2), -np.inf)
        beta[frames[b], lengths[b]] = 0.0
        _fill_beta(beta, start, heights[b], durations, scores)
        totals[b] = beta[0, 0]
        if beta[0, 0] != -np.inf:
            _flow(beta, start, heights[b], durations, scores, occupancies)


@njit(cache=CACHE, forceinline=True)
def _ways_on(
    beta: ndarray,
    t: int,
    u: int,
    node: int,
    durations: ndarray,
    scores: tuple[ndarray, ndarray, ndarray],
    ways: ndarray,
) -> None:
    """`ways[n]` gets the score of going from the node to the end by blank, and by the label."""
    blank, label, of_durations = scores
    end = len(beta) - 1
    for n, duration in enumerate(durations):
        landing, jump = t + duration, np.float64(of_durations[node, n])
        ways[n, 0] = jump + blank[node] + beta[landing, u] if t < landing <= end else -np.inf
        ways[n, 1] = jump + label[node] + beta[landing, u + 1] if landing < end else -np.inf


@njit(cache=CACHE, nogil=True)
def _fill_beta(
    beta: ndarray,
    start: int,
    height: int,
    durations: ndarray,
    scores: tuple[ndarray, ndarray, ndarray],
) -> None:
    ways = np.empty((len(durations), 2))
    for t in range(len(beta) - 2, -1, -1):
        for u in range(beta.shape[1] - 2, -1, -1):
            _ways_on(beta, t, u, start + t * height + u, durations, scores, ways)
            peak = ways.max()
            if peak != -np.inf:
                total = 0.0
                for way in ways.flat:
                    total += _occupancy(way - peak)
                beta[t, u] = peak + np.log(total)


@njit(cache=CACHE, nogil=True)
def _flow(
    beta: ndarray,
    start: int,
    height: int,
    durations: ndarray,
    scores: tuple[ndarray, ndarray, ndarray],
    occupancies: tuple[ndarray, ndarray, ndarray],
) -> None:
    """Each node shares its occupancy out among its arcs, so no alpha is needed."""
    blank_arcs, label_arcs, duration_arcs = occupancies
    ways = np.empty((len(durations), 2))
    held = np.zeros((len(beta) + durations.max(), beta.shape[1]))
    held[0, 0] = 1.0
    for t in range(len(beta) - 1):
        for u in range(beta.shape[1] - 1):
            if held[t, u] < _NEGLIGIBLE:
                continue
            node = start + t * height + u
            _ways_on(beta, t, u, node, durations, scores, ways)
            for n, duration in enumerate(durations):
                by_blank = held[t, u] * _occupancy(ways[n, 0] - beta[t, u])
                by_label = held[t, u] * _occupancy(ways[n, 1] - beta[t, u])
                held[t + duration, u] += by_blank
                held[t + duration, u + 1] += by_label
                blank_arcs[node] += by_blank
                label_arcs[node] += by_label
                duration_arcs[node, n] = by_blank + by_label
