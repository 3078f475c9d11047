"""A summed loss that computes no logits twice, for float32 on a CPU.

A sum's gradient is known up to a factor, so a few utterances can be differentiated straight after
they are scored, while their logits are still in memory. That saves one product in three, which
pays only where many nodes have a gradient.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from elocute.loss._backends import is_numba
from elocute.loss._checks import JoinerBatch
from elocute.loss._lattice import Band
from elocute.loss._opaque import pad_gradients
from elocute.loss._operators import no_autocast, split_joiner
from elocute.loss._paths import PathRules, reduce, weigh_arcs
from elocute.loss._skipping import probe_logits
from elocute.loss._types import Gradients, Joiner, NodeScores

MEMORY_BUDGET = 64 * 2**20
LEAST_WORK = 10**8  # multiplications; a smaller call is nearly all overhead
_UNSURE = 0.3  # where the likeliest class has less probability, the alignments spread widely


def _node_counts(frames: Tensor, lengths: Tensor, band: Band | None) -> list[int]:
    return (frames * (band.heights if band else lengths + 1)).tolist()


def _capacity(joiner: Joiner, budget: float) -> int:
    return int(budget) // (4 * len(joiner.weight))


def is_worthwhile(batch: JoinerBatch, band: Band | None, rules: PathRules, budget: float) -> bool:
    joiner, frames, lengths = batch
    if torch.compiler.is_compiling() or not torch.is_grad_enabled():
        return False
    is_trainable = any(tensor.requires_grad for tensor in joiner[:4])
    counts = _node_counts(frames, lengths, band)
    is_large = sum(counts) * joiner.weight.numel() >= LEAST_WORK
    if not (is_trainable and is_large and is_numba(joiner.enc)):
        return False
    if max(counts) > 2 * _capacity(joiner, budget):
        return False
    if band or not rules.skip_tolerance:
        return True
    with torch.no_grad(), no_autocast(joiner.enc):
        logits, _ = probe_logits(joiner, joiner.lattice(frames, lengths))
        return bool(logits.softmax(1).amax(1).mean() < _UNSURE)


def summed_loss(
    batch: JoinerBatch, band: Band | None, rules: PathRules, zero_infinity: bool, budget: float
) -> Tensor:
    joiner, frames, lengths = batch
    return _Sum.apply(*joiner, frames, lengths, band, rules, zero_infinity, budget)


class _Sum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        joiner, (frames, lengths, band, rules, zero_infinity, budget) = split_joiner(arguments)
        batch = JoinerBatch(joiner, frames, lengths)
        with no_autocast(joiner.enc):
            losses, gradients = _losses_and_gradients(batch, band, rules, budget)
        ctx.save_for_backward(*gradients)
        return reduce(losses, "sum", zero_infinity)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        return pad_gradients(ctx, [gradient * scale for gradient in ctx.saved_tensors])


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


def _losses_and_gradients(
    batch: JoinerBatch, band: Band | None, rules: PathRules, budget: float
) -> tuple[Tensor, Gradients]:
    from elocute.loss.cpu import _backend

    joiner, frames, lengths = batch
    counts = _node_counts(frames, lengths, band)
    groups = list(_groups(counts, _capacity(joiner, budget)))
    capacity = min(_capacity(joiner, budget), max(sum(counts[group]) for group in groups))
    store = np.empty((capacity, len(joiner.weight)), np.float32)
    totals = Gradients.zeros(joiner, joiner.lattice(frames, lengths))
    losses = []
    for group in groups:
        part = joiner.select(group)
        lattice = part.lattice(frames[group], lengths[group])
        if band:
            scored = lattice.nodes_in(Band(band.first_rows[group], band.heights[group]))
        else:
            scored = lattice.nodes(rules.moves.labels_take_frames)
        scores = NodeScores.unscored(lattice.size, joiner.enc, joiner.duration_rows)
        _backend.score_nodes(part, lattice, scored, scores, store)
        part_losses, arcs = weigh_arcs(_backend, scores.of_arcs, lattice, rules)
        losses.append(part_losses)

        nodes = np.flatnonzero(arcs.have_weight().numpy())
        rows = np.searchsorted(scored[:capacity].numpy(), nodes)
        kept = np.searchsorted(rows, min(capacity, len(scored)))
        into = totals._replace(enc=totals.enc[group], pred=totals.pred[group])
        # The two kinds of node cost differently, so each kind is divided evenly among the threads.
        _backend.add_gradients(
            part, lattice, nodes[:kept], scores.norm, arcs, 1.0, into, (store, rows)
        )
        _backend.add_gradients(part, lattice, nodes[kept:], scores.norm, arcs, 1.0, into)
    return torch.cat(losses), totals
