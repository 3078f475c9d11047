"""From the arcs' scores to each utterance's loss, and to the weight of each arc's gradient."""

from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from elocute.loss._lattice import Lattice
from elocute.loss._types import Arcs, Backend, Reduction


class Rules(NamedTuple):
    """How paths are summed, and how their occupancies become gradients."""

    one_per_frame: bool = False
    delay_penalty: float = 0.0
    fastemit: float = 0.0
    skip_tolerance: float = 0.0


class Layout(Protocol):
    """A `Lattice`, or XLA's stand-in for one."""

    frames: Tensor
    lengths: Tensor

    def spread(self, values: Tensor) -> Tensor: ...

    def node_frames(self) -> Tensor: ...


def penalised(label: Tensor, layout: Layout, rules: Rules) -> Tensor:
    if not rules.delay_penalty:
        return label
    middles = layout.spread((layout.frames.to(label.dtype) - 1) / 2)
    return label + rules.delay_penalty * (middles - layout.node_frames())


def gradient_weights(arcs: Arcs, layout: Layout, rules: Rules) -> Arcs:
    """Turns occupancies, in place, into minus the loss's derivative by each arc's score."""
    if rules.skip_tolerance:
        # A path crosses each diagonal once, so a diagonal's occupancies sum to 1, and it has at
        # most min(T, U + 1) nodes: what falls below this floor is under `skip_tolerance` of it.
        floors = rules.skip_tolerance / torch.minimum(layout.frames, layout.lengths + 1)
        clear(arcs, arcs.blank + arcs.label < layout.spread(floors))
    if rules.fastemit:
        arcs.label.mul_(1 + rules.fastemit)
    return arcs


def clear(arcs: Arcs, mask: Tensor) -> None:
    for weights in arcs:
        weights.masked_fill_(mask, 0)


def sum_paths(
    backend: Backend, blank: Tensor, label: Tensor, lattice: Lattice, rules: Rules
) -> tuple[Tensor, Arcs]:
    """Each utterance's loss, and each arc's occupancy."""
    label = penalised(label, lattice, rules)
    log_probability, arcs = backend.sum_paths(blank, label, lattice, rules.one_per_frame)
    return -log_probability, arcs


def weigh_arcs(
    backend: Backend, blank: Tensor, label: Tensor, lattice: Lattice, rules: Rules
) -> tuple[Tensor, Arcs]:
    """Each utterance's loss, and its `gradient_weights`."""
    losses, arcs = sum_paths(backend, blank, label, lattice, rules)
    return losses, gradient_weights(arcs, lattice, rules)


def without_infinities(losses: Tensor) -> Tensor:
    return losses.masked_fill(losses == torch.inf, 0)


def reduce(losses: Tensor, reduction: Reduction) -> Tensor:
    if reduction == "none":
        return losses
    return losses.sum() if reduction == "sum" else losses.mean()
