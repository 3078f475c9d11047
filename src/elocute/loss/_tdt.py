"""The token-and-duration transducer's loss (Xu et al., 2023), fused with the joiner."""

from collections.abc import Sequence

import torch
from torch import Tensor

from elocute.loss._fused import (
    MEMORY_BUDGET,
    SKIP_TOLERANCE,
    joiner_loss,
    make_rules,
    prepare_batch,
    skips_forward,
)
from elocute.loss._types import Activation, Reduction


def tdt_loss(
    enc: Tensor,
    pred: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    targets: Tensor,
    enc_lengths: Tensor,
    target_lengths: Tensor,
    *,
    durations: Sequence[int],
    blank: int = 0,
    sigma: float = 0.0,
    activation: Activation = "relu",
    reduction: Reduction = "mean",
    omega: float = 0.0,
    dropout: float = 0.0,
    fastemit: float = 0.0,
    delay_penalty: float = 0.0,
    zero_infinity: bool = False,
    skip_tolerance: float = SKIP_TOLERANCE,
    memory_budget: int = MEMORY_BUDGET,
    skip_forward: bool | None = None,
) -> Tensor:
    """As `transducer_loss`, for a joiner that also says how many frames each symbol takes.

    Args:
        weight: [V + len(durations), H] output layer, with the durations' rows last.
        bias: [V + len(durations)], or None.
        durations: the numbers of frames to choose from, such as [0, 1, 2, 3, 4]. A blank never
            takes 0, and the last one must land just past the last frame.
        blank: the blank's id; a negative one counts from the end of the V tokens.
        sigma: taken from the log-probability of every symbol, which favours long durations.
        omega: the probability that this call gives the ordinary transducer's loss of the tokens
            instead, with no sigma. It is drawn from torch's generator: pass 0 for evaluation.
        fastemit: scales the labels' gradient by 1 + this, and leaves the durations' as it is.

    The other arguments, the result and the errors are those of `transducer_loss`.
    """
    if not 0 <= omega <= 1:
        raise ValueError(f"omega is a probability, so it must lie in 0 to 1, not {omega}")
    inputs = enc, pred, weight, bias, targets, enc_lengths, target_lengths
    batch = prepare_batch(*inputs, blank, activation, dropout, durations)
    rules = make_rules("standard", delay_penalty, fastemit, skip_tolerance, durations, sigma)
    if omega and torch.rand((), device="cpu") < omega:
        joiner, tokens = batch.joiner, slice(batch.joiner.classes)
        plain = joiner._replace(
            weight=joiner.weight[tokens], bias=joiner.bias[tokens], duration_rows=0
        )
        batch, rules = batch._replace(joiner=plain), rules._replace(durations=[], sigma=0.0)
    may_skip = skips_forward(batch.joiner, skip_forward)
    return joiner_loss(batch, rules, None, may_skip, reduction, zero_infinity, memory_budget)
