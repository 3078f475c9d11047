"""The joiner's GPU kernels, which work on a chunk of nodes.

`hidden`, `weight`, `bias` and `grad_logits` are padded to whole tiles (WIDTH units, CLASSES
classes, the bias with -inf), so products need no masks. Offsets that grow with a batch are 64-bit.
"""

import triton
import triton.language as tl

from elocute.loss import _dropout

_MIX_FIRST = tl.constexpr(_dropout.MIX_FIRST)
_MIX_SECOND = tl.constexpr(_dropout.MIX_SECOND)
_GOLDEN = tl.constexpr(_dropout.GOLDEN)
_LOG2_E = tl.constexpr(1.4426950408889634)

# These change with every batch; a kernel specialised on them would compile again and again.
kernel = triton.jit(
    do_not_specialize=["count", "frames", "rows", "blank", "threshold", "start", "first_utterance"],
    do_not_specialize_on_alignment=["frame_counts", "lengths", "heights", "starts"],
)


@triton.jit
def pred_row(address: tl.tensor, frames: int, rows: int) -> tl.tensor:
    return address // rows // frames * rows + address % rows


@triton.jit
def _mix(word: tl.tensor) -> tl.tensor:
    word = (word ^ (word >> 16)) * _MIX_FIRST
    word = (word ^ (word >> 15)) * _MIX_SECOND
    return word ^ (word >> 16)


@triton.jit
def _node_keys(seeds: tl.tensor, address: tl.tensor, frames: int, rows: int) -> tl.tensor:
    """The scale and shift of each node's dropout mask; `_dropout` defines them."""
    seed = tl.load(seeds + address // rows // frames).to(tl.uint32)
    t = (address // rows % frames).to(tl.uint32)
    shift = _mix(_mix(_mix(seed) + t) + (address % rows).to(tl.uint32))
    return (_mix(shift + _GOLDEN) | 1)[:, None], shift[:, None]


@triton.jit
def _kept(keys: tl.tensor, scale: tl.tensor, shift: tl.tensor, threshold: tl.tensor) -> tl.tensor:
    return scale * tl.load(keys).to(tl.uint32)[None, :] + shift >= threshold.to(tl.uint32)


@triton.jit
def _activation(enc: tl.tensor, pred: tl.tensor, real: tl.tensor, TANH: tl.constexpr) -> tl.tensor:
    value = tl.load(enc, real, 0).to(tl.float32) + tl.load(pred, real, 0).to(tl.float32)
    return 2 * tl.sigmoid(2 * value) - 1 if TANH else tl.where(value < 0, 0, value)


@triton.jit
def _chunk_rows(BLOCK_M: tl.constexpr) -> tl.tensor:
    return tl.program_id(0).to(tl.int64) * BLOCK_M + tl.arange(0, BLOCK_M)


@triton.jit
def _logits(
    hidden: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    first: tl.tensor,
    WIDTH: tl.constexpr,
    PRECISION: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
) -> tl.tensor:
    """This program's nodes by the classes from `first` on."""
    hidden += tl.program_id(0).to(tl.int64) * BLOCK_M * WIDTH
    weight += tl.cast(first, tl.int64) * WIDTH
    left = tl.arange(0, BLOCK_M)[:, None] * WIDTH + tl.arange(0, BLOCK_K)[None, :]
    right = tl.arange(0, BLOCK_N)[None, :] * WIDTH + tl.arange(0, BLOCK_K)[:, None]
    total = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for k in range(0, WIDTH, BLOCK_K):
        a, b = tl.load(hidden + k + left), tl.load(weight + k + right)
        total = tl.dot(a, b, total, input_precision=PRECISION)
    return total + tl.load(bias + first + tl.arange(0, BLOCK_N))[None, :]


@kernel
def activate(
    enc: tl.tensor,
    pred: tl.tensor,
    seeds: tl.tensor,
    unit_keys: tl.tensor,
    addresses: tl.tensor,
    hidden: tl.tensor,
    count: int,
    frames: int,
    rows: int,
    threshold: int,
    gain: float,
    UNITS: tl.constexpr,
    WIDTH: tl.constexpr,
    TANH: tl.constexpr,
    DROPOUT: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
) -> None:
    """hidden = dropout(activation(enc + pred)), with zeros in the padding."""
    i = _chunk_rows(BLOCK_M)
    address = tl.load(addresses + i, i < count, 0)
    enc += (address // rows)[:, None] * UNITS
    pred += pred_row(address, frames, rows)[:, None] * UNITS
    if DROPOUT:
        scale, shift = _node_keys(seeds, address, frames, rows)
    for first in range(0, WIDTH, BLOCK_N):
        h = first + tl.arange(0, BLOCK_N)
        real = (i < count)[:, None] & (h < UNITS)[None, :]
        value = _activation(enc + h[None, :], pred + h[None, :], real, TANH)
        if DROPOUT:
            value *= tl.where(_kept(unit_keys + h, scale, shift, threshold), gain, 0)
        tl.store(hidden + i[:, None] * WIDTH + h[None, :], value.to(hidden.dtype.element_ty))


@kernel
def score(
    hidden: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    labels: tl.tensor,
    nodes: tl.tensor,
    addresses: tl.tensor,
    blank_scores: tl.tensor,
    label_scores: tl.tensor,
    norms: tl.tensor,
    count: int,
    frames: int,
    rows: int,
    blank: int,
    WIDTH: tl.constexpr,
    CLASSES: tl.constexpr,
    PRECISION: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
) -> None:
    """The output layer with an online log-sum-exp: the logits never leave the registers."""
    i = _chunk_rows(BLOCK_M)
    node = tl.load(nodes + i, i < count, 0)
    address = tl.load(addresses + i, i < count, 0)
    label = tl.load(labels + pred_row(address, frames, rows)).to(tl.int32)
    peak = tl.full((BLOCK_M,), -1e30, tl.float32)
    total = tl.zeros((BLOCK_M,), tl.float32)
    blank_logit = tl.zeros((BLOCK_M,), tl.float32)
    label_logit = tl.zeros((BLOCK_M,), tl.float32)
    for first in range(0, CLASSES, BLOCK_N):
        v = first + tl.arange(0, BLOCK_N)
        logits = _logits(hidden, weight, bias, first, WIDTH, PRECISION, BLOCK_M, BLOCK_N, BLOCK_K)
        label_logit += tl.sum(tl.where(v[None, :] == label[:, None], logits, 0), 1)
        if first == blank // BLOCK_N * BLOCK_N:
            blank_logit = tl.sum(tl.where(v[None, :] == blank, logits, 0), 1)
        higher = tl.maximum(peak, tl.max(logits, 1))
        total *= tl.exp(peak - higher)
        total += tl.sum(tl.exp2(logits * _LOG2_E - (higher * _LOG2_E)[:, None]), 1)
        peak = higher
    norm = peak + tl.log(total)
    tl.store(norms + node, norm, i < count)
    tl.store(blank_scores + node, blank_logit - norm, i < count)
    tl.store(label_scores + node, label_logit - norm, i < count)


@kernel
def bound(
    enc: tl.tensor,
    pred: tl.tensor,
    seeds: tl.tensor,
    unit_keys: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    labels: tl.tensor,
    own_classes: tl.tensor,
    own_counts: tl.tensor,
    nodes: tl.tensor,
    addresses: tl.tensor,
    edges: tl.tensor,
    blank_scores: tl.tensor,
    label_scores: tl.tensor,
    norms: tl.tensor,
    frames: int,
    rows: int,
    blank: int,
    threshold: int,
    gain: float,
    UNITS: tl.constexpr,
    WIDTH: tl.constexpr,
    TANH: tl.constexpr,
    DROPOUT: tl.constexpr,
    PRECISION: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
) -> None:
    """`activate` and `score` at once, over an utterance's own classes.

    Utterance b has the nodes from `edges[b]` to `edges[b + 1]`. There are so few classes that the
    hidden vectors are quicker made again than written out.
    """
    b = tl.program_id(1)
    i = tl.load(edges + b) + _chunk_rows(BLOCK_M)
    here = i < tl.load(edges + b + 1)
    if tl.max(here.to(tl.int32)) == 0:
        return
    address = tl.load(addresses + i, here, 0)
    enc += (address // rows)[:, None] * UNITS
    pred += pred_row(address, frames, rows)[:, None] * UNITS
    label = tl.load(labels + pred_row(address, frames, rows)).to(tl.int32)
    if DROPOUT:
        scale, shift = _node_keys(seeds, address, frames, rows)
    peak = tl.full((BLOCK_M,), -1e30, tl.float32)
    total = tl.zeros((BLOCK_M,), tl.float32)
    blank_logit = tl.zeros((BLOCK_M,), tl.float32)
    label_logit = tl.zeros((BLOCK_M,), tl.float32)
    own_count = tl.load(own_counts + b).to(tl.int32)
    for first in range(0, own_count, BLOCK_N):
        column = first + tl.arange(0, BLOCK_N)
        v = tl.load(own_classes + b * rows + column, column < own_count, -1)[None, :]
        logits = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
        for k in range(0, WIDTH, BLOCK_K):
            h = k + tl.arange(0, BLOCK_K)
            value = _activation(enc + h[None, :], pred + h[None, :], (h < UNITS)[None, :], TANH)
            if DROPOUT:
                value *= tl.where(_kept(unit_keys + h, scale, shift, threshold), gain, 0)
            layer = tl.load(weight + v * WIDTH + h[:, None], v >= 0, 0)
            logits = tl.dot(value.to(layer.dtype), layer, logits, input_precision=PRECISION)
        logits += tl.load(bias + v, v >= 0, float("-inf"))
        label_logit += tl.sum(tl.where(v == label[:, None], logits, 0), 1)
        blank_logit += tl.sum(tl.where(v == blank, logits, 0), 1)
        higher = tl.maximum(peak, tl.max(logits, 1))
        total = total * tl.exp(peak - higher) + tl.sum(tl.exp(logits - higher[:, None]), 1)
        peak = higher
    norm = peak + tl.log(total)
    node = tl.load(nodes + i, here, 0)
    tl.store(norms + node, norm, here)
    tl.store(blank_scores + node, blank_logit - norm, here)
    tl.store(label_scores + node, label_logit - norm, here)


@kernel
def differentiate(
    hidden: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    labels: tl.tensor,
    nodes: tl.tensor,
    addresses: tl.tensor,
    blank_arcs: tl.tensor,
    label_arcs: tl.tensor,
    norms: tl.tensor,
    grad_logits: tl.tensor,
    grad_bias: tl.tensor,
    count: int,
    frames: int,
    rows: int,
    blank: int,
    WIDTH: tl.constexpr,
    CLASSES: tl.constexpr,
    GAIN: tl.constexpr,
    PRECISION: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
) -> None:
    """Recomputes logits and writes GAIN times their gradient; `grad_bias` has a row per block."""
    i = _chunk_rows(BLOCK_M)
    grad_bias += tl.program_id(0).to(tl.int64) * CLASSES
    node = tl.load(nodes + i, i < count, 0)
    address = tl.load(addresses + i, i < count, 0)
    label = tl.load(labels + pred_row(address, frames, rows)).to(tl.int32)[:, None]
    by_blank = tl.load(blank_arcs + node, i < count, 0)[:, None] * GAIN
    by_label = tl.load(label_arcs + node, i < count, 0)[:, None] * GAIN
    norm = tl.load(norms + node, i < count, float("inf"))[:, None]
    grad_logits += tl.program_id(0).to(tl.int64) * BLOCK_M * CLASSES
    for first in range(0, CLASSES, BLOCK_N):
        v = first + tl.arange(0, BLOCK_N)
        logits = _logits(hidden, weight, bias, first, WIDTH, PRECISION, BLOCK_M, BLOCK_N, BLOCK_K)
        gradient = (by_blank + by_label) * tl.exp2(logits * _LOG2_E - norm * _LOG2_E)
        gradient -= tl.where(v[None, :] == label, by_label, 0)
        if first == blank // BLOCK_N * BLOCK_N:
            gradient -= tl.where(v[None, :] == blank, by_blank, 0)
        offsets = tl.arange(0, BLOCK_M)[:, None] * CLASSES + v[None, :]
        tl.store(grad_logits + offsets, gradient.to(grad_logits.dtype.element_ty))
        tl.store(grad_bias + v, tl.load(grad_bias + v) + tl.sum(gradient, 0))


@kernel
def collect(
    hidden: tl.tensor,
    grad_hidden: tl.tensor,
    seeds: tl.tensor,
    unit_keys: tl.tensor,
    positions: tl.tensor,
    frame_counts: tl.tensor,
    heights: tl.tensor,
    starts: tl.tensor,
    sums: tl.tensor,
    start: int,
    count: int,
    first_utterance: tl.tensor,
    frames: int,
    rows: int,
    threshold: int,
    gain: float,
    UNITS: tl.constexpr,
    WIDTH: tl.constexpr,
    TANH: tl.constexpr,
    DROPOUT: tl.constexpr,
    FOR_ENC: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
) -> None:
    """Takes `grad_hidden` back through dropout and the activation, into a row of `enc` or `pred`.

    Each row gathers its own nodes, by their `positions` in the node list, in a fixed order. Atomic
    adds would be shorter, but would not give the same bits twice.
    """
    per_utterance = frames if FOR_ENC else rows
    b = first_utterance.to(tl.int64) + tl.program_id(0) // per_utterance
    index = tl.program_id(0) % per_utterance
    row = b * per_utterance + index
    end, height = tl.load(frame_counts + b), tl.load(heights + b)
    if FOR_ENC:
        origin, stride, length = index * height, 1, tl.where(index < end, height, 0)
        first_address, address_stride = row * rows, 1
    else:
        origin, stride, length = index, height, tl.where(index < height, end, 0)
        first_address, address_stride = b * frames * rows + index, rows
    positions += tl.load(starts + b) + origin
    h = tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N)
    total = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for first in range(0, length.to(tl.int32), BLOCK_M):
        along = (first + tl.arange(0, BLOCK_M)).to(tl.int64)
        i = tl.load(positions + along * stride, along < length, -1) - start
        here = (i >= 0) & (i < count)
        if tl.max(here.to(tl.int32)) > 0:
            offsets = i[:, None] * WIDTH + h[None, :]
            value = tl.load(hidden + offsets, here[:, None], 0)
            gradient = tl.load(grad_hidden + offsets, here[:, None], 0)
            if TANH:
                undropped = value.to(tl.float32) / gain
                slope = 1 - undropped * undropped
                if DROPOUT:
                    address = first_address + tl.where(here, along, 0) * address_stride
                    scale, shift = _node_keys(seeds, address, frames, rows)
                    slope = tl.where(_kept(unit_keys + h, scale, shift, threshold), slope, 0)
                total += gradient * slope
            else:
                total += tl.where(value > 0, gradient, 0).to(tl.float32)
    sums += row * UNITS + h
    tl.store(sums, tl.load(sums, h < UNITS) + gain * tl.sum(total, 0), h < UNITS)
