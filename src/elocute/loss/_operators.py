"""The fused loss as torch operators, which autograd and `torch.compile` treat as opaque."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from elocute.loss._backends import backend_for
from elocute.loss._lattice import (
    Rules,
    node_indices,
    node_mask,
    result_dtype,
    scale_arcs,
    weigh_arcs,
    weighted_nodes,
    without_infinities,
)
from elocute.loss._opaque import operator
from elocute.loss._portable import zero_gradients
from elocute.loss._types import Arcs, Joiner

JOINER_SCHEMA = (
    "Tensor enc, Tensor pred, Tensor weight, Tensor bias, Tensor labels, Tensor seeds, "
    "int blank, bool tanh, float dropout"
)
_LATTICE_SCHEMA = (
    "Tensor frames, Tensor lengths, Tensor? band, "
    "bool one_per_frame, float delay_penalty, float fastemit, float skip_tolerance"
)
_JOINER_SIZE = len(Joiner._fields)
_JOINER_TENSORS = 6


def split_joiner(arguments: tuple[Any, ...]) -> tuple[Joiner, tuple[Any, ...]]:
    """Splits off the arguments that make the joiner."""
    tensors = (tensor.detach().contiguous() for tensor in arguments[:_JOINER_TENSORS])
    joiner = Joiner._make([*tensors, *arguments[_JOINER_TENSORS:_JOINER_SIZE]])
    return joiner, arguments[_JOINER_SIZE:]


def no_autocast(tensor: Tensor) -> torch.autocast:
    return torch.autocast(tensor.device.type, enabled=False)


@operator(f"({JOINER_SCHEMA}, {_LATTICE_SCHEMA}) -> (Tensor, Tensor, Tensor, Tensor)")
def joiner_losses(*arguments: Any) -> tuple[Tensor, ...]:
    """Each utterance's loss, then the three numbers per node that the backward pass needs."""
    joiner, (frames, lengths, band, *options) = split_joiner(arguments)
    backend = backend_for(joiner.enc)
    rules = Rules(*options)
    with no_autocast(joiner.enc):
        nodes = node_indices(node_mask(joiner.grid, frames, lengths, rules.one_per_frame, band))
        scores = backend.score_nodes(joiner, nodes)
        losses, arcs = weigh_arcs(backend, scores.blank, scores.label, frames, lengths, rules)
    return losses, scores.norm, *arcs


@joiner_losses.register_fake
def _(enc: Tensor, pred: Tensor, *_: Any) -> tuple[Tensor, ...]:
    grid = (*enc.shape[:2], pred.shape[1])
    return tuple(
        enc.new_empty(shape, dtype=result_dtype(enc)) for shape in (grid[:1], grid, grid, grid)
    )


@operator(
    f"({JOINER_SCHEMA}, Tensor norm, Tensor blank_arcs, Tensor label_arcs, Tensor scales)"
    " -> (Tensor, Tensor, Tensor, Tensor)",
)
def _joiner_gradients(*arguments: Any) -> tuple[Tensor, ...]:
    joiner, (norm, blank_arcs, label_arcs, scales) = split_joiner(arguments)
    with no_autocast(joiner.enc):
        # The kernels see weights of at most 1, whatever a gradient scaler has multiplied in.
        unit = scales.abs().max().clamp_min(torch.finfo(scales.dtype).tiny)
        arcs = scale_arcs(Arcs(blank_arcs, label_arcs), scales / unit)
        gradients = backend_for(joiner.enc).backpropagate(joiner, weighted_nodes(arcs), norm, arcs)
        return tuple(gradient.mul_(unit) for gradient in gradients)


@_joiner_gradients.register_fake
def _(*arguments: Any) -> tuple[Tensor, ...]:
    return tuple(x.new_empty(x.shape, dtype=result_dtype(x)) for x in arguments[:4])


def _save_nodes(ctx: Any, inputs: tuple[Any, ...], per_node: tuple[Tensor, ...]) -> None:
    ctx.save_for_backward(*inputs[:_JOINER_TENSORS], *per_node)
    ctx.options = inputs[_JOINER_TENSORS:_JOINER_SIZE]


def _recompute(ctx: Any, scales: Tensor) -> tuple[Tensor, ...]:
    saved = ctx.saved_tensors
    return _joiner_gradients(
        *saved[:_JOINER_TENSORS], *ctx.options, *saved[_JOINER_TENSORS:], scales
    )


joiner_losses.register_autograd(_recompute, _save_nodes)


def _groups(node_counts: list[int], capacity: int) -> Iterator[slice]:
    """Runs of utterances whose nodes fit `capacity` together; a longer one stands alone."""
    start = 0
    total = 0
    for b, count in enumerate(node_counts):
        if b > start and total + count > capacity:
            yield slice(start, b)
            start = b
            total = 0
        total += count
    yield slice(start, len(node_counts))


@operator(
    f"({JOINER_SCHEMA}, {_LATTICE_SCHEMA}, bool zero_infinity, int budget)"
    " -> (Tensor, Tensor, Tensor, Tensor, Tensor)",
)
def joiner_loss_sum(*arguments: Any) -> tuple[Tensor, ...]:
    """The summed loss and its four gradients at once. For float32 on CPU.

    A sum's gradient is known up to a factor, so each group of utterances is differentiated straight
    after it is scored, while its logits are still in memory. That saves one product in three.
    """
    from elocute.loss import _cpu  # numba is imported on first use

    joiner, (frames, lengths, band, *options, zero_infinity, budget) = split_joiner(arguments)
    rules = Rules(*options)
    classes = len(joiner.weight)
    mask = node_mask(joiner.grid, frames, lengths, rules.one_per_frame, band)
    counts = mask.sum((1, 2)).tolist()
    groups = list(_groups(counts, budget // (4 * classes)))
    capacity = min(budget // (4 * classes), max(sum(counts[group]) for group in groups))
    store = np.empty((capacity, classes), np.float32)
    losses = []
    totals = zero_gradients(joiner)
    with no_autocast(joiner.enc):
        for group in groups:
            part = joiner.select(group)
            nodes = node_indices(mask[group])
            scores = _cpu.score_nodes(part, nodes, store)
            part_losses, arcs = weigh_arcs(
                _cpu, scores.blank, scores.label, frames[group], lengths[group], rules
            )
            losses.append(part_losses)
            into = totals._replace(enc=totals.enc[group], pred=totals.pred[group])
            stored = (nodes[:capacity], store)
            _cpu.backpropagate(part, weighted_nodes(arcs), scores.norm, arcs, stored, into)
    joined = torch.cat(losses)
    return (without_infinities(joined) if zero_infinity else joined).sum(), *totals


@joiner_loss_sum.register_fake
def _(*arguments: Any) -> tuple[Tensor, ...]:
    return arguments[0].new_empty(()), *(x.new_empty(x.shape) for x in arguments[:4])


joiner_loss_sum.register_autograd(
    lambda ctx, scale: [gradient * scale for gradient in ctx.saved_tensors],
    lambda ctx, _, gradients: ctx.save_for_backward(*gradients),
)
