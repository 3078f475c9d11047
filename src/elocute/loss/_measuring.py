"""What skipping does to a given batch."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from elocute.loss._backends import backend_of
from elocute.loss._fused import SKIP_TOLERANCE, make_rules, prepare_batch, skips_forward
from elocute.loss._operators import no_autocast, split_joiner
from elocute.loss._paths import gradient_weights
from elocute.loss._skipping import sum_all
from elocute.loss._types import Activation, Topology


class Skipping(NamedTuple):
    """Four values for each utterance."""

    loss: Tensor
    """As `transducer_loss` gives it."""
    error_bound: Tensor
    """The exact loss is no less than `loss`, and at most this much more, apart from rounding."""
    scored: Tensor
    """The share of its nodes that went through the whole output layer in the forward pass."""
    differentiated: Tensor
    """The share that the backward pass would take."""


@torch.no_grad()
def measure_skipping(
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
    dropout: float = 0.0,
    delay_penalty: float = 0.0,
    skip_tolerance: float = SKIP_TOLERANCE,
    skip_forward: bool | None = None,
    durations: Sequence[int] | None = None,
) -> Skipping:
    """How much `transducer_loss` skips with these arguments, and the error that it has proved.

    With `durations`, the same for `tdt_loss`.
    """
    rules = make_rules(topology, delay_penalty, 0.0, skip_tolerance, durations)
    inputs = enc, pred, weight, bias, targets, enc_lengths, target_lengths
    batch = prepare_batch(*inputs, blank, activation, dropout, durations)
    joiner, _ = split_joiner(batch.joiner)
    with no_autocast(enc):
        lattice = joiner.lattice(batch.frames.cpu(), batch.lengths.cpu())
        may_skip = skips_forward(joiner, skip_forward)
        sums = sum_all(backend_of(joiner), joiner, lattice, rules, may_skip)
        is_scored = sums.scores.norm != -torch.inf
        if sums.unscored is not None:
            is_scored &= ~sums.unscored
        has_gradient = gradient_weights(sums.arcs, lattice, rules).have_weight()
        sizes = lattice.frames * (lattice.lengths + 1)
        scored = lattice.totals(is_scored.float()) / sizes
        differentiated = lattice.totals(has_gradient.float()) / sizes
        return Skipping(sums.losses, sums.error_bounds, scored, differentiated)
