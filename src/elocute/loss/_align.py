"""Forced alignment: the likeliest path through the lattice."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from elocute.loss import _checks
from elocute.loss._backends import backend_of
from elocute.loss._fused import make_rules, prepare_batch, skips_forward
from elocute.loss._lattice import Lattice
from elocute.loss._opaque import operator
from elocute.loss._operators import JOINER_SCHEMA, no_autocast, split_joiner
from elocute.loss._paths import RULES_SCHEMA, PathRules
from elocute.loss._skipping import SKIP_TOLERANCE, sum_all
from elocute.loss._steps import ShearedLattice
from elocute.loss._types import Activation, Moves, NodeScores, Topology, result_dtype


class Alignment(NamedTuple):
    """The likeliest path of each utterance."""

    frames: Tensor
    """[B, U] int64: the frame that emits each label; -1 past its length, or if there is no path."""
    log_probability: Tensor
    """[B]: of the whole path; -inf if there is none."""


def forced_align(
    enc: Tensor,
    pred: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    targets: Tensor,
    enc_lengths: Tensor,
    target_lengths: Tensor,
    *,
    blank: int = 0,
    activation: Activation = "relu",
    topology: Topology = "standard",
    durations: Sequence[int] | None = None,
) -> Alignment:
    """The likeliest alignment of `targets` to the frames.

    The arguments are those of `transducer_loss`, or with `durations` those of `tdt_loss`.
    """
    rules = make_rules(topology, 0.0, 0.0, SKIP_TOLERANCE, durations)
    with torch.no_grad():
        inputs = enc, pred, weight, bias, targets, enc_lengths, target_lengths
        joiner, frames, lengths = prepare_batch(*inputs, blank, activation, 0.0, durations)
        may_skip = skips_forward(joiner, None)
        return Alignment(*_best_paths(*joiner, frames.cpu(), lengths.cpu(), may_skip, *rules))


@operator(f"({JOINER_SCHEMA}, bool may_skip, {RULES_SCHEMA}) -> (Tensor, Tensor)")
def _best_paths(*arguments: Any) -> tuple[Tensor, Tensor]:
    joiner, (frames, lengths, may_skip, *options) = split_joiner(arguments)
    backend, rules = backend_of(joiner), PathRules(*options)
    lattice = joiner.lattice(frames, lengths)
    on_host = Lattice(joiner.grid, frames, lengths, _checks.HOST)
    with no_autocast(joiner.enc):
        _, scores, _, unscored, _ = sum_all(backend, joiner, lattice, rules, may_skip)
        emitted, totals, passed = _viterbi(scores, on_host, rules.moves)
        # A path through scored nodes only has beaten the others' upper bounds, and so is the best.
        if unscored is not None and unscored[passed].any():
            backend.score_nodes(joiner, lattice, unscored.nonzero()[:, 0], scores)
            emitted, totals, _ = _viterbi(scores, on_host, rules.moves)
    return emitted.to(lattice.device), totals.to(scores.norm)


def _viterbi(
    scores: NodeScores, lattice: Lattice, moves: Moves
) -> tuple[Tensor, Tensor, list[int]]:
    """Each label's frame, each path's score, and the nodes that the paths pass through."""
    on_host = scores.of_arcs.map(Tensor.cpu)  # many small steps in a row suit the CPU
    size, _, rows = lattice.grid
    emitted = np.full((size, rows - 1), -1)
    totals = torch.empty(size, dtype=torch.float64, device=lattice.device)
    passed = []
    for group in lattice.padded_groups():
        steps = ShearedLattice(on_host.map(group.padded), group.frames, group.lengths, moves)
        best, totals[group.members] = steps.forward(torch.maximum)
        arrivals = steps.best_arrivals(best).numpy()
        for b, last, choices in zip(group.members.tolist(), steps.last, arrivals, strict=True):
            _, u, height, start, _ = (int(x[b]) for x in lattice.host)
            step = int(last) if totals[b].isfinite() else 0
            while step:
                skipped, is_label = divmod(int(choices[step - 1, u]), 2)
                step -= 1 + skipped
                if is_label:
                    u -= 1
                t = step if moves.one_per_frame else step - u
                passed.append(start + t * height + u)
                if is_label:
                    emitted[b, u] = t
    return torch.from_numpy(emitted), totals, passed


@_best_paths.register_fake
def _(enc: Tensor, pred: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return (
        enc.new_empty(len(enc), pred.shape[1] - 1, dtype=torch.int64),
        enc.new_empty(len(enc), dtype=result_dtype(enc)),
    )
