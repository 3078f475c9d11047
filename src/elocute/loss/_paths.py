"""From the arcs' scores to each utterance's loss, and to the weight of each arc's gradient."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from elocute.loss._lattice import Lattice
from elocute.loss._types import Arcs, ArcScores, Backend, Moves, Reduction


class PathRules(NamedTuple):
    """How paths are summed, and how their occupancies become gradients."""

    one_per_frame: bool = False
    delay_penalty: float = 0.0
    fastemit: float = 0.0
    skip_tolerance: float = 0.0
    durations: Sequence[int] = ()
    sigma: float = 0.0  # taken from the score of every arc

    @property
    def moves(self) -> Moves:
        return Moves(self.one_per_frame, self.durations)


RULES_SCHEMA = (
    "bool one_per_frame, float delay_penalty, float fastemit, float skip_tolerance, "
    "int[] durations, float sigma"
)


class NodeLayout(Protocol):
    """A `Lattice`, or XLA's stand-in for one."""

    frames: Tensor
    lengths: Tensor

    def spread(self, values: Tensor) -> Tensor: ...

    def node_frames(self) -> Tensor: ...


def apply_penalties(scores: ArcScores, layout: NodeLayout, rules: PathRules) -> ArcScores:
    if rules.delay_penalty:
        middles = layout.spread((layout.frames.to(scores.label.dtype) - 1) / 2)
        earliness = middles - layout.node_frames()
        scores = scores._replace(label=scores.label + rules.delay_penalty * earliness)
    if rules.sigma:
        scores = scores._replace(blank=scores.blank - rules.sigma, label=scores.label - rules.sigma)
    return scores


def gradient_weights(arcs: Arcs, layout: NodeLayout, rules: PathRules) -> Arcs:
    """Turns occupancies, in place, into minus the loss's derivative by each arc's score."""
    if rules.skip_tolerance:
        # A path meets one diagonal in every `stride`, and a diagonal has at most min(T, U + 1)
        # nodes: what falls below this floor is under `skip_tolerance` of all the occupancy.
        stride = max(rules.durations, default=0) + 1
        floors = rules.skip_tolerance / stride / torch.minimum(layout.frames, layout.lengths + 1)
        arcs.clear(arcs.blank + arcs.label < layout.spread(floors))
    if rules.fastemit:
        arcs.label.mul_(1 + rules.fastemit)
    return arcs


def sum_paths(
    backend: Backend, scores: ArcScores, lattice: Lattice, rules: PathRules
) -> tuple[Tensor, Arcs]:
    """Each utterance's loss, and each arc's occupancy."""
    scores = apply_penalties(scores, lattice, rules)
    log_probability, arcs = backend.sum_paths(scores, lattice, rules.moves)
    return -log_probability, arcs


def weigh_arcs(
    backend: Backend, scores: ArcScores, lattice: Lattice, rules: PathRules
) -> tuple[Tensor, Arcs]:
    """Each utterance's loss, and its `gradient_weights`."""
    losses, arcs = sum_paths(backend, scores, lattice, rules)
    return losses, gradient_weights(arcs, lattice, rules)


def reduce(losses: Tensor, reduction: Reduction, zero_infinity: bool = False) -> Tensor:
    if zero_infinity:
        losses = losses.masked_fill(losses == torch.inf, 0)
    if reduction == "none":
        return losses
    return losses.sum() if reduction == "sum" else losses.mean()
