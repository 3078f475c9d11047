"""The exact losses of the transducer and of TDT (Xu et al., 2023), fused with the joiner."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from elocute.loss import _checks, _dropout, _static
from elocute.loss._backends import backend_of
from elocute.loss._checks import JoinerBatch
from elocute.loss._lattice import Band
from elocute.loss._operators import joiner_losses, no_autocast, split_joiner
from elocute.loss._paths import PathRules, gradient_weights, reduce
from elocute.loss._skipping import SKIP_TOLERANCE, sum_all
from elocute.loss._types import Activation, Joiner, Reduction, Topology
from elocute.loss.cpu import _kept_logits
from elocute.loss.cpu._kept_logits import MEMORY_BUDGET


def transducer_loss(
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
    reduction: Reduction = "mean",
    topology: Topology = "standard",
    dropout: float = 0.0,
    fastemit: float = 0.0,
    delay_penalty: float = 0.0,
    zero_infinity: bool = False,
    skip_tolerance: float = SKIP_TOLERANCE,
    memory_budget: int = MEMORY_BUDGET,
    skip_forward: bool | None = None,
) -> Tensor:
    """The transducer loss of `activation(enc + pred) @ weight.T + bias`, without those logits.

    Whatever lies past the lengths is ignored and gets a zero gradient. Beside a GPU, give `targets`
    and the lengths on the CPU if they are there: reading them back means waiting for the GPU.

    Args:
        enc: [B, T, H] encoder output.
        pred: [B, U + 1, H] predictor output; row u has seen the first u labels.
        weight: [V, H] output layer.
        bias: [V], or None.
        targets: [B, U] label ids.
        enc_lengths: [B] frames of each utterance, at least 1.
        target_lengths: [B] labels of each utterance.
        blank: the blank's id; a negative one counts from the end.
        activation: "relu" or "tanh".
        reduction: "none", "sum" or "mean" (over utterances).
        topology: "one_per_frame" makes each frame emit exactly one symbol, blank or label.
        dropout: rate after the activation. It is always applied: pass 0 for evaluation.
        fastemit: scales the gradient of label arcs by 1 + this. The value does not change.
        delay_penalty: adds this times ((T - 1) / 2 - t) to the score of a label at frame t.
        zero_infinity: an utterance with no alignment costs 0 and not infinity.
        skip_tolerance: the backward pass skips nodes that together hold less than this fraction of
            the alignments' probability. An utterance's loss is off by at most a tenth of it.
            0 skips nothing.
        memory_budget: bytes of logits that the CPU may keep so as not to compute them twice.
        skip_forward: whether the forward pass skips nodes too. If None, it does in float32 on a
            CPU. Without it the value is exact.

    Returns:
        Negative log-likelihoods in float32, or in float64 for float64 inputs.

    Raises:
        ValueError: naming the argument whose shape, length or label id is wrong.
    """
    rules = make_rules(topology, delay_penalty, fastemit, skip_tolerance)
    inputs = enc, pred, weight, bias, targets, enc_lengths, target_lengths
    batch = prepare_batch(*inputs, blank, activation, dropout)
    may_skip = skips_forward(batch.joiner, skip_forward)
    return joiner_loss(batch, rules, None, may_skip, reduction, zero_infinity, memory_budget)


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


def skips_forward(joiner: Joiner, asked: bool | None) -> bool:
    """By default only on a CPU in float32, where it is known to be faster."""
    if asked is not None:
        return asked
    return joiner.enc.is_cpu and joiner.enc.dtype == torch.float32


def make_rules(
    topology: Topology,
    delay_penalty: float,
    fastemit: float,
    skip_tolerance: float,
    durations: Sequence[int] | None = None,
    sigma: float = 0.0,
) -> PathRules:
    _checks.check_choices(topology=topology)
    if durations is not None and topology != "standard":
        raise ValueError("durations say how many frames a label takes, so give no topology")
    _checks.check_range("sigma", sigma)
    _checks.check_range("delay_penalty", delay_penalty)
    _checks.check_range("fastemit", fastemit)
    _checks.check_range("skip_tolerance", skip_tolerance, below=1)
    one_per_frame = topology == "one_per_frame"
    jumps = list(durations or ())
    return PathRules(one_per_frame, delay_penalty, fastemit, skip_tolerance, jumps, sigma)


def prepare_batch(
    enc: Tensor,
    pred: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    targets: Tensor,
    frames: Tensor,
    lengths: Tensor,
    blank: int,
    activation: Activation,
    dropout: float,
    durations: Sequence[int] | None = None,
) -> JoinerBatch:
    _checks.check_choices(activation=activation)
    _checks.check_range("dropout", dropout, below=1)
    _checks.check_joiner(enc, pred, weight, bias)
    duration_rows = 0 if durations is None else _checks.count_durations(durations, len(weight))
    classes = len(weight) - duration_rows
    is_static = _static.is_needed(enc)
    device = enc.device if is_static else _checks.HOST
    targets, frames, lengths = _checks.check_transcripts(
        targets, frames, lengths, len(enc), "enc_lengths", device
    )
    blank = _checks.blank_index(blank, classes)
    if is_static:
        labels = _static.labels_of(targets, lengths, pred.shape[1], blank)
    else:
        max_frames, rows = enc.shape[1], pred.shape[1]
        labels = _checks.checked_labels(
            targets, frames, lengths, max_frames, rows, classes, blank, "enc_lengths", enc.device
        )
    dtype = _compute_dtype(enc, pred, weight)
    bias = weight.new_zeros(len(weight)) if bias is None else bias
    enc, pred, weight, bias = (tensor.to(dtype) for tensor in (enc, pred, weight, bias))
    seeds = _dropout.draw_seeds(len(enc), dropout, enc.device)
    tanh = activation == "tanh"
    joiner = Joiner(enc, pred, weight, bias, labels, seeds, blank, tanh, dropout, duration_rows)
    return JoinerBatch(joiner, frames, lengths)


def _compute_dtype(enc: Tensor, pred: Tensor, weight: Tensor) -> torch.dtype:
    dtype = torch.promote_types(torch.promote_types(enc.dtype, pred.dtype), weight.dtype)
    device = enc.device.type
    if device == "cpu":
        return torch.promote_types(dtype, torch.float32)
    if dtype != torch.float64 and torch.is_autocast_enabled(device):
        return torch.get_autocast_dtype(device)
    return dtype


def joiner_loss(
    batch: JoinerBatch,
    rules: PathRules,
    band: Band | None,
    may_skip: bool,
    reduction: Reduction,
    zero_infinity: bool,
    memory_budget: int,
) -> Tensor:
    _checks.check_choices(reduction=reduction)
    _checks.check_range("memory_budget", memory_budget)
    joiner, frames, lengths = batch
    if _static.is_needed(joiner.enc):
        losses = _static.joiner_losses(*batch, band, rules)
    elif reduction != "none" and _kept_logits.is_worthwhile(batch, band, rules, memory_budget):
        total = _kept_logits.summed_loss(batch, band, rules, zero_infinity, memory_budget)
        return total if reduction == "sum" else total / len(frames)
    else:
        first_rows, heights = band or (None, None)
        losses = joiner_losses(*joiner, frames, lengths, first_rows, heights, may_skip, *rules)[0]
    return reduce(losses, reduction, zero_infinity)
