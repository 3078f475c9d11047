"""The GPU's sum over TDT's paths."""

import triton
import triton.language as tl

from elocute.loss.triton._joiner import kernel


@triton.jit
def _log_sum(blanks: tl.tensor, labels: tl.tensor) -> tl.tensor:
    """Over each row of both. As in `_log_add`, only the peak needs float64."""
    peak = tl.maximum(tl.max(blanks, 1), tl.max(labels, 1))
    shift = tl.where(peak == float("-inf"), 0, peak)[:, None]
    shares = tl.exp((blanks - shift).to(tl.float32)) + tl.exp((labels - shift).to(tl.float32))
    total = tl.sum(shares, 1)
    return peak + tl.log(tl.where(total == 0, 1, total)).to(tl.float64)


@triton.jit
def _arcs(
    tokens: tl.tensor, jumps: tl.tensor, node: tl.tensor, exists: tl.tensor, COUNT: tl.constexpr
) -> tl.tensor:
    """The scores of the arcs that leave `node`. `jumps` points at each column's duration."""
    token = tl.load(tokens + node, exists, float("-inf")).to(tl.float64)
    return token + tl.load(jumps + node * COUNT, exists, 0).to(tl.float64)


@triton.jit
def _stored(sums: tl.tensor, exists: tl.tensor) -> tl.tensor:
    """Another thread may have written them."""
    return tl.load(sums, exists, 0, volatile=True)


@triton.jit
def _ways_on(
    blank_scores: tl.tensor,
    label_scores: tl.tensor,
    jumps: tl.tensor,
    betas: tl.tensor,
    t: tl.tensor,
    u: tl.tensor,
    duration: tl.tensor,
    end: int,
    top: int,
    rows: int,
    COUNT: tl.constexpr,
) -> tl.tensor:
    """The scores of going from each node to the end by blank, and by the label."""
    landing = t + duration
    node = t.to(tl.int64) * rows + u + tl.zeros_like(duration)
    target = landing.to(tl.int64) * rows + u
    leaves = (t >= 0) & (t < end) & (u <= top) & (duration >= 0)
    waits = leaves & (duration > 0) & (landing < end)
    ends = leaves & (landing == end) & (u == top)
    emits = leaves & (landing < end) & (u < top)
    return (
        _arcs(blank_scores, jumps, node, waits | ends, COUNT) + _stored(betas + target, waits),
        _arcs(label_scores, jumps, node, emits, COUNT) + _stored(betas + target + 1, emits),
    )


@kernel
def sum_jumps(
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
    betas: tl.tensor,
    durations: tl.tensor,
    duration_scores: tl.tensor,
    duration_arcs: tl.tensor,
    COUNT: tl.constexpr,
    COLUMNS: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Beta, then alpha, for one utterance: a step per anti-diagonal, and a column per duration.

    An arc may span several diagonals, so the sums pass from step to step through memory.
    """
    b = tl.program_id(0)
    end, top = tl.load(frame_counts + b).to(tl.int32), tl.load(lengths + b).to(tl.int32)
    base, rows = tl.load(starts + b), tl.load(heights + b).to(tl.int32)
    n = tl.arange(0, COLUMNS)[None, :]
    duration = tl.load(durations + n, n < COUNT, -1)
    blank_scores += base
    label_scores += base
    alphas += base
    betas += base
    jumps = duration_scores + base * COUNT + n
    u = tl.arange(0, BLOCK)[:, None]

    for done in range(end + top):
        t = end + top - 1 - done - u
        blanks, labels = _ways_on(
            blank_scores, label_scores, jumps, betas, t, u, duration, end, top, rows, COUNT
        )
        inside = (t >= 0) & (t < end) & (u <= top)
        tl.store(betas + t.to(tl.int64) * rows + u, _log_sum(blanks, labels)[:, None], inside)
        tl.debug_barrier()
    total = tl.load(betas, volatile=True)
    tl.store(totals + b, total.to(tl.float32))
    total = tl.where(total == float("-inf"), 0, total)  # no path: every occupancy comes out as 0

    for step in range(end + top):
        t = step - u
        node = t.to(tl.int64) * rows + u
        inside = (t >= 0) & (t < end) & (u <= top)
        source = node - duration.to(tl.int64) * rows
        arrives = inside & (duration >= 0) & (t >= duration)
        waited, emitted = arrives & (duration > 0), arrives & (u > 0)
        alpha = _log_sum(
            _arcs(blank_scores, jumps, source, waited, COUNT) + _stored(alphas + source, waited),
            _arcs(label_scores, jumps, source - 1, emitted, COUNT)
            + _stored(alphas + source - 1, emitted),
        )[:, None]
        alpha = tl.where(step == 0, 0, alpha)
        tl.store(alphas + node, alpha, inside)
        blanks, labels = _ways_on(
            blank_scores, label_scores, jumps, betas, t, u, duration, end, top, rows, COUNT
        )
        by_blank = tl.exp((alpha + blanks - total).to(tl.float32))
        by_label = tl.exp((alpha + labels - total).to(tl.float32))
        tl.store(blank_arcs + base + node, tl.sum(by_blank, 1)[:, None], inside)
        tl.store(label_arcs + base + node, tl.sum(by_label, 1)[:, None], inside)
        columns = duration_arcs + (base + node) * COUNT + n
        tl.store(columns, by_blank + by_label, inside & (n < COUNT))
        tl.debug_barrier()
