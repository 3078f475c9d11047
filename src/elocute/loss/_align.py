"""Forced alignment: the likeliest path through the lattice."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from elocute.loss import _checks
from elocute.loss._backends import backend_for
from elocute.loss._fused import checked_batch
from elocute.loss._lattice import node_indices, node_mask, result_dtype
from elocute.loss._opaque import operator
from elocute.loss._operators import JOINER_SCHEMA, no_autocast, split_joiner
from elocute.loss._portable import Steps
from elocute.loss._types import Activation, Topology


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
        return Alignment(*_best_paths(*joiner, frames, lengths, topology == "one_per_frame"))


@operator(
    f"({JOINER_SCHEMA}, Tensor frames, Tensor lengths, bool one_per_frame) -> (Tensor, Tensor)",
)
def _best_paths(*arguments: Any) -> tuple[Tensor, Tensor]:
    joiner, (frames, lengths, one_per_frame) = split_joiner(arguments)
    with no_autocast(joiner.enc):
        nodes = node_indices(node_mask(joiner.grid, frames, lengths, one_per_frame))
        scores = backend_for(joiner.enc).score_nodes(joiner, nodes)
    # What is left is many small steps in a row, which suit the CPU.
    steps = Steps(
        scores.blank.cpu(), scores.label.cpu(), frames.cpu(), lengths.cpu(), one_per_frame
    )
    best, totals = steps.forward(torch.maximum)
    by_label = ((best[:, :-1] + steps.label).roll(1, 2) > best[:, :-1] + steps.blank).numpy()
    emitted = torch.full((len(totals), joiner.grid[2] - 1), -1)
    for b in totals.isfinite().nonzero()[:, 0].tolist():
        u = int(steps.last_row[b])
        for step in reversed(range(steps.last[b])):
            if by_label[b, step, u]:
                u -= 1
                emitted[b, u] = step if one_per_frame else step - u
    return emitted.to(frames.device), totals.to(scores.norm)


@_best_paths.register_fake
def _(enc: Tensor, pred: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return (
        enc.new_empty(len(enc), pred.shape[1] - 1, dtype=torch.int64),
        enc.new_empty(len(enc), dtype=result_dtype(enc)),
    )
