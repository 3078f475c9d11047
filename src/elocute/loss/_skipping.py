"""Scoring only the nodes that can matter.

A softmax over fewer classes gives each of them more probability. So one over blank and the
utterance's own labels, which is cheap, bounds both arcs of a node from above. The lattice starts
with those bounds. In each round its paths are summed, and the nodes that hold much of the sum are
scored exactly. If `slack` is the occupancy that is left on the others, then

    sum * (1 - slack)  <=  the paths through scored nodes only  <=  the exact sum  <=  sum.

TDT's durations are few, so every node has their true scores.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from elocute.loss import _portable
from elocute.loss._lattice import Lattice, to_device
from elocute.loss._paths import PathRules, sum_paths
from elocute.loss._types import Arcs, Backend, Joiner, NodeScores

SKIP_TOLERANCE = 1e-4
ERROR_PER_TOLERANCE = 0.1  # the loss's error, in nats, is at most this times `skip_tolerance`
# Each round scores the nodes whose occupancy is over this fraction of the slack allowed per node.
# Scoring lowers the sum, which raises the other nodes' occupancy, so they go well below 1.
REACHES = (1e-1, 1e-2, 1e-4, 1e-8)
# The fixed costs of bounding, counted in multiplications.
OVERHEAD_PER_NODE = 20_000
OVERHEAD_PER_CALL = 2 * 10**8
_PROBES = 32
_LEAST_OWN_MASS = 0.5


class PathSums(NamedTuple):
    losses: Tensor  # [B]
    scores: NodeScores  # upper bounds at the nodes that are `unscored`
    arcs: Arcs  # occupancies; 0 at those nodes
    unscored: Tensor | None  # a mask, if there can be any
    error_bounds: Tensor  # [B]: the exact losses are greater by at most this


def sum_scored(
    backend: Backend, joiner: Joiner, lattice: Lattice, rules: PathRules, nodes: Tensor
) -> PathSums:
    """Of the paths that stay within `nodes`."""
    scores = NodeScores.unscored(lattice.size, joiner.enc, joiner.duration_rows)
    backend.score_nodes(joiner, lattice, nodes, scores)
    losses, arcs = sum_paths(backend, scores.of_arcs, lattice, rules)
    return PathSums(losses, scores, arcs, None, torch.zeros_like(losses))


def sum_all(
    backend: Backend, joiner: Joiner, lattice: Lattice, rules: PathRules, may_skip: bool
) -> PathSums:
    """Of all paths: within the error that `skip_tolerance` allows if `may_skip`, else exactly."""
    nodes = lattice.nodes(rules.moves.labels_take_frames)
    is_cheap = _is_cheap_to_bound(joiner, lattice) if may_skip and rules.skip_tolerance else None
    if is_cheap is None or is_untrained(joiner, lattice):
        return sum_scored(backend, joiner, lattice, rules, nodes)

    scores = NodeScores.unscored(lattice.size, joiner.enc, joiner.duration_rows)
    unscored = torch.zeros(lattice.size, dtype=torch.bool, device=lattice.device)
    unscored[nodes] = True
    if not is_cheap.all():
        costly = unscored & lattice.spread(to_device(~is_cheap, lattice.device))
        backend.score_nodes(joiner, lattice, costly.nonzero()[:, 0], scores)
        unscored &= ~costly
        nodes = unscored.nonzero()[:, 0]
    backend.bound_nodes(joiner, lattice, nodes, scores)
    del nodes

    allowed = -math.expm1(-ERROR_PER_TOLERANCE * rules.skip_tolerance)
    per_node = to_device((allowed / lattice.counts).astype(np.float32), lattice.device)
    for reach in (*REACHES, -1, None):  # -1 scores every node that is left; None only sums
        losses, arcs = sum_paths(backend, scores.of_arcs, lattice, rules)
        occupancy = (arcs.blank + arcs.label).masked_fill_(~unscored, 0)
        slack = lattice.totals(occupancy)
        if reach is None:
            break
        floors = (per_node * reach).masked_fill_(slack <= allowed, torch.inf)
        chosen = (unscored & ~(occupancy < lattice.spread(floors))).nonzero()[:, 0]  # NaN too
        if not len(chosen):
            break
        backend.score_nodes(joiner, lattice, chosen, scores)
        unscored[chosen] = False
    arcs.clear(unscored)
    return PathSums(losses, scores, arcs, unscored, -torch.log1p(-slack))


def _is_cheap_to_bound(joiner: Joiner, lattice: Lattice) -> np.ndarray | None:
    """Which utterances cost at most half as much to bound as to score; None if none does."""
    classes, width = joiner.weight.shape
    if lattice.size * classes * width < 2 * OVERHEAD_PER_CALL:
        return None
    own = (joiner.own_classes() >= 0).sum(1).cpu().numpy()
    is_cheap = 2 * (own * width + OVERHEAD_PER_NODE) <= classes * width
    return is_cheap if is_cheap.any() else None


def probe_logits(joiner: Joiner, lattice: Lattice) -> tuple[Tensor, Tensor]:
    """The tokens', at a few nodes from all over the batch, and the nodes' addresses."""
    nodes = to_device(np.linspace(0, lattice.size - 1, _PROBES).astype(np.int64), lattice.device)
    addresses = lattice.addresses(nodes)
    return _portable.logits_at(joiner, addresses)[:, : joiner.classes], addresses


def is_untrained(joiner: Joiner, lattice: Lattice) -> bool:
    """Whether, at a few nodes, most probability is on classes that the transcript does not have.

    Then the bounds are too loose to rule out any node.
    """
    logits, addresses = probe_logits(joiner, lattice)
    own = _portable.only_own_classes(logits, joiner, addresses)
    return not (own.logsumexp(1) - logits.logsumexp(1)).mean() > math.log(_LEAST_OWN_MASS)
