"""The GPU kernels that need no joiner: the sum over paths, and passes over ready logits."""

import triton
import triton.language as tl

from elocute.loss.triton._joiner import kernel, pred_row


@triton.jit
def _log_add(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """Sums grow into the thousands and need float64; the correction is below 1 and does not."""
    high = tl.where(a > b, a, b)
    gap = tl.where(a == b, 0, -tl.abs(a - b)).to(tl.float32)  # both may be -inf
    return high + tl.log(1 + tl.exp(gap)).to(tl.float64)


@triton.jit
def _arcs_at(
    blank: tl.tensor, label: tl.tensor, t: tl.tensor, u: tl.tensor, end: int, top: int, rows: int
) -> tl.tensor:
    inside = (t >= 0) & (t < end) & (u <= top)
    offset = t.to(tl.int64) * rows + u
    return (
        tl.load(blank + offset, inside, float("-inf")),
        tl.load(label + offset, inside & (u < top), float("-inf")),
    )


@kernel
def sum_paths(
    blank_scores: tl.tensor,
    label_scores: tl.tensor,
    frame_counts: tl.tensor,
    lengths: tl.tensor,
    heights: tl.tensor,
    starts: tl.tensor,
    alphas: tl.tensor,
    blank_arcs: tl.tensor,
    label_arcs: tl.tensor,
    totals: tl.tensor,
    SHEAR: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Alpha, then beta, for one utterance: a lane per row, a step per anti-diagonal.

    With SHEAR 0 a step is a frame (see `_steps.ShearedLattice`). Each step's scores are fetched
    during the step before, since nothing else here could hide their latency.
    """
    b = tl.program_id(0)
    end, top = tl.load(frame_counts + b).to(tl.int32), tl.load(lengths + b).to(tl.int32)
    base, rows = tl.load(starts + b), tl.load(heights + b).to(tl.int32)
    blank_scores += base
    label_scores += base
    u = tl.arange(0, BLOCK)
    steps = end + top * SHEAR

    alpha = tl.where(u == 0, 0, float("-inf")).to(tl.float64)
    blank, label = _arcs_at(blank_scores, label_scores, -u * SHEAR, u, end, top, rows)
    for step in range(steps):
        t = step - u * SHEAR
        next_blank, next_label = _arcs_at(blank_scores, label_scores, t + 1, u, end, top, rows)
        inside = (t >= 0) & (t < end) & (u <= top)
        tl.store(alphas + base + t.to(tl.int64) * rows + u, alpha, inside)
        from_below = tl.gather(alpha + label, tl.maximum(u - 1, 0), 0)
        alpha = _log_add(alpha + blank, tl.where(u > 0, from_below, float("-inf")))
        blank, label = next_blank, next_label
    total = tl.sum(tl.where(u == top, alpha, 0))
    tl.store(totals + b, total.to(tl.float32))
    total = tl.where(total == float("-inf"), 0, total)  # no path: every occupancy comes out as 0
    tl.debug_barrier()

    beta = tl.where(u == top, 0, float("-inf")).to(tl.float64)
    blank, label = _arcs_at(blank_scores, label_scores, steps - 1 - u * SHEAR, u, end, top, rows)
    for done in range(steps):
        t = steps - 1 - done - u * SHEAR
        next_blank, next_label = _arcs_at(blank_scores, label_scores, t - 1, u, end, top, rows)
        inside = (t >= 0) & (t < end) & (u <= top)
        node = base + t.to(tl.int64) * rows + u
        before = tl.load(alphas + node, inside, 0) - total
        by_blank = beta + blank
        by_label = tl.gather(beta, tl.minimum(u + 1, BLOCK - 1), 0) + label
        beta = _log_add(by_blank, by_label)
        tl.store(blank_arcs + node, tl.exp((before + by_blank).to(tl.float32)), inside)
        tl.store(label_arcs + node, tl.exp((before + by_label).to(tl.float32)), inside)
        blank, label = next_blank, next_label


@kernel
def score_logits(
    logits: tl.tensor,
    labels: tl.tensor,
    nodes: tl.tensor,
    blank_scores: tl.tensor,
    label_scores: tl.tensor,
    norms: tl.tensor,
    count: int,
    frames: int,
    rows: int,
    blank: int,
    CLASSES: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
) -> None:
    i = tl.program_id(0).to(tl.int64) * BLOCK_M + tl.arange(0, BLOCK_M)
    node = tl.load(nodes + i, i < count, 0)
    logits += node * CLASSES
    peak = tl.full((BLOCK_M,), -1e30, tl.float32)
    total = tl.zeros((BLOCK_M,), tl.float32)
    for first in range(0, CLASSES, BLOCK_N):
        v = first + tl.arange(0, BLOCK_N)[None, :]
        values = tl.load(logits[:, None] + v, v < CLASSES, float("-inf")).to(tl.float32)
        higher = tl.maximum(peak, tl.max(values, 1))
        total = total * tl.exp(peak - higher) + tl.sum(tl.exp(values - higher[:, None]), 1)
        peak = higher
    norm = peak + tl.log(total)
    label = tl.load(labels + pred_row(node, frames, rows))
    tl.store(norms + node, norm, i < count)
    tl.store(blank_scores + node, tl.load(logits + blank).to(tl.float32) - norm, i < count)
    tl.store(label_scores + node, tl.load(logits + label).to(tl.float32) - norm, i < count)


@kernel
def logits_gradient(
    logits: tl.tensor,
    labels: tl.tensor,
    blank_arcs: tl.tensor,
    label_arcs: tl.tensor,
    norms: tl.tensor,
    gradient: tl.tensor,
    count: int,
    frames: int,
    rows: int,
    blank: int,
    CLASSES: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
) -> None:
    """Covers the whole grid, but reads logits only where an arc has weight."""
    node = tl.program_id(0).to(tl.int64) * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
    by_blank = tl.load(blank_arcs + node, node < count, 0)
    by_label = tl.load(label_arcs + node, node < count, 0)
    weighted = (by_blank != 0) | (by_label != 0)
    norm = tl.load(norms + node, weighted, 0)
    label = tl.load(labels + pred_row(node, frames, rows), weighted, 0).to(tl.int32)
    for first in range(0, CLASSES, BLOCK_N):
        v = first + tl.arange(0, BLOCK_N)[None, :]
        values = tl.load(logits + node * CLASSES + v, weighted & (v < CLASSES), 0).to(tl.float32)
        result = (by_blank + by_label) * tl.exp(values - norm)
        result -= tl.where(v == blank, by_blank, tl.where(v == label, by_label, 0))
        result = result.to(gradient.dtype.element_ty)
        tl.store(gradient + node * CLASSES + v, result, (node < count) & (v < CLASSES))
