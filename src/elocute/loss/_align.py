"""Forced alignment: the likeliest path through the lattice."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from elocute.loss import _checks
from elocute.loss._backends import backend_for
from elocute.loss._fused import SKIP_TOLERANCE, checked_batch, skips_forward
from elocute.loss._lattice import Lattice
from elocute.loss._opaque import operator
from elocute.loss._operators import JOINER_SCHEMA, no_autocast, split_joiner
from elocute.loss._paths import Rules
from elocute.loss._portable import Steps
from elocute.loss._skipping import sum_all
from elocute.loss._types import Activation, Scores, Topology, result_dtype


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
) -> Alignment:
    """The likeliest alignment of `targets` to the frames. Arguments as for `transducer_loss`."""
    _checks.check_choices(topology=topology)
    with torch.no_grad():
        joiner, frames, lengths = checked_batch(
            enc, pred, weight, bias, targets, enc_lengths, target_lengths, blank, activation, 0.0
        )
        options = topology == "one_per_frame", skips_forward(joiner, None)
        return Alignment(*_best_paths(*joiner, frames.cpu(), lengths.cpu(), *options))


@operator(f"({JOINER_SCHEMA}, bool one_per_frame, bool may_skip) -> (Tensor, Tensor)")
def _best_paths(*arguments: Any) -> tuple[Tensor, Tensor]:
    joiner, (frames, lengths, one_per_frame, may_skip) = split_joiner(arguments)
    backend, lattice = backend_for(joiner.enc), joiner.lattice(frames, lengths)
    on_host = Lattice(joiner.grid, frames, lengths, _checks.HOST)
    with no_autocast(joiner.enc):
        rules = Rules(one_per_frame, skip_tolerance=SKIP_TOLERANCE)
        _, scores, _, unscored, _ = sum_all(backend, joiner, lattice, rules, may_skip)
        emitted, totals, passed = _viterbi(scores, on_host, one_per_frame)
        # A path through scored nodes only has beaten the others' upper bounds, and so is the best.
        if unscored is not None and unscored[passed].any():
            backend.score_nodes(joiner, lattice, unscored.nonzero()[:, 0], scores)
            emitted, totals, _ = _viterbi(scores, on_host, one_per_frame)
    return emitted.to(lattice.device), totals.to(scores.norm)


def _viterbi(
    scores: Scores, lattice: Lattice, one_per_frame: bool
) -> tuple[Tensor, Tensor, list[int]]:
    """Each label's frame, each path's score, and the nodes that the paths pass through."""
    blank, label = scores.blank.cpu(), scores.label.cpu()  # many small steps in a row suit the CPU
    size, _, rows = lattice.grid
    emitted = np.full((size, rows - 1), -1)
    totals = torch.empty(size, dtype=torch.float64, device=lattice.device)
    passed = []
    for group in lattice.padded_groups():
        padded = group.padded(blank), group.padded(label)
        steps = Steps(*padded, group.frames, group.lengths, one_per_frame)
        best, totals[group.members] = steps.forward(torch.maximum)
        by_label = ((best[:, :-1] + steps.label).roll(1, 2) > best[:, :-1] + steps.blank).numpy()
        for b, last, choices in zip(group.members.tolist(), steps.last, by_label, strict=True):
            _, u, height, start, _ = (int(x[b]) for x in lattice.host)
            for step in reversed(range(last if totals[b].isfinite() else 0)):
                is_label = bool(choices[step, u])
                u -= is_label
                t = step if one_per_frame else step - u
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
