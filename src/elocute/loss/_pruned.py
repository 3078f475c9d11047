"""The pruned loss (Kuang et al., 2022): a joiner that only adds logits finds where the alignments
lie, and the real joiner is evaluated in a band around them."""

from typing import Any

import torch
from torch import Tensor

from elocute.loss import _checks, _static
from elocute.loss._backends import backend_for
from elocute.loss._checks import JoinerBatch
from elocute.loss._fused import joiner_loss, make_rules, prepare_batch
from elocute.loss._lattice import Band, Lattice, to_device
from elocute.loss._opaque import operator
from elocute.loss._operators import no_autocast
from elocute.loss._paths import RULES_SCHEMA, PathRules, reduce, weigh_arcs
from elocute.loss._skipping import SKIP_TOLERANCE
from elocute.loss._types import Activation, Arcs, ArcScores, Reduction, Topology, result_dtype
from elocute.loss.cpu._kept_logits import MEMORY_BUDGET


def pruned_transducer_loss(
    enc: Tensor,
    pred: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    targets: Tensor,
    enc_lengths: Tensor,
    target_lengths: Tensor,
    *,
    enc_logits: Tensor,
    pred_logits: Tensor,
    band: int = 5,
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
) -> tuple[Tensor, Tensor]:
    """An upper bound on `transducer_loss`, whose cost grows with the band and not with U.

    Args:
        enc_logits: [B, T, V], the encoder's part of the simple joiner `enc_logits + pred_logits`.
        pred_logits: [B, U + 1, V], the predictor's part.
        band: rows evaluated per frame, at least 2. It is widened for an utterance that would
            otherwise have no alignment.

    The other arguments are those of `transducer_loss`. Every node of the band is scored.

    Returns:
        The loss within the band, and the simple joiner's loss. Train on a sum of both.
    """
    rules = make_rules(topology, delay_penalty, fastemit, skip_tolerance)
    inputs = enc, pred, weight, bias, targets, enc_lengths, target_lengths
    batch = prepare_batch(*inputs, blank, activation, dropout)
    if not isinstance(band, int) or band < 2:
        raise ValueError(f"band must be a whole number, at least 2, not {band}")
    size, frames, rows = batch.joiner.grid
    classes = len(weight)
    _checks.check_tensor("enc_logits", enc_logits, batch=size, frames=frames, vocabulary=classes)
    _checks.check_tensor("pred_logits", pred_logits, batch=size, rows=rows, vocabulary=classes)

    with no_autocast(enc):
        scores = _additive_scores(enc_logits, pred_logits, batch)
        if _static.is_needed(enc):
            simple, arcs = _static.lattice_losses(scores, batch.frames, batch.lengths, rules)
            blanks, labels = arcs.of_tokens
        else:
            simple, blanks, labels = _lattice_losses(
                scores.blank, scores.label, batch.frames, batch.lengths, *rules
            )
        chosen = _choose_band(blanks + labels, batch, band, rules.one_per_frame)
    banded = joiner_loss(batch, rules, chosen, False, reduction, zero_infinity, memory_budget)
    return banded, reduce(simple, reduction, zero_infinity)


def _additive_scores(enc: Tensor, pred: Tensor, batch: JoinerBatch) -> ArcScores:
    """Those of `enc + pred`, whose normaliser is a matrix product."""

    def shifted(logits: Tensor, counts: Tensor) -> Tensor:
        counts = to_device(counts, logits.device)
        padding = torch.arange(logits.shape[1], device=logits.device) >= counts[:, None]
        logits = logits.to(result_dtype(logits)).masked_fill(padding[:, :, None], 0)
        return logits - logits.detach().amax(2, keepdim=True)

    enc = shifted(enc, batch.frames)
    pred = shifted(pred, batch.lengths + 1)
    norm = (enc.exp() @ pred.exp().mT + torch.finfo(enc.dtype).tiny).log()
    labels = batch.joiner.labels
    blank = batch.joiner.blank
    blank_logits = enc[:, :, blank, None] + pred[:, None, :, blank]
    enc_labels = enc.gather(2, labels[:, None].expand(-1, enc.shape[1], -1))
    label_logits = enc_labels + pred.gather(2, labels[:, :, None]).mT
    return ArcScores(blank_logits - norm, label_logits - norm)


def _choose_band(occupancy: Tensor, batch: JoinerBatch, band: int, one_per_frame: bool) -> Band:
    """One that holds a path from end to end."""
    heights = ((batch.lengths + batch.frames - 1) // batch.frames + 1).clamp_min(band)
    sizes = to_device(torch.stack([batch.frames, batch.lengths, heights]), occupancy.device)
    frames, lengths, width = sizes[:, :, None]
    _, max_frames, rows = occupancy.shape
    t, u = (torch.arange(size, device=frames.device) for size in (max_frames, rows))
    climb = torch.ones_like(width) if one_per_frame else width - 1  # most rows gained per frame

    below = torch.nn.functional.pad(occupancy.cumsum(2), (1, 0))
    tops = (u + width).clamp_max(rows)[:, None].expand(-1, max_frames, -1)
    first = (below.gather(2, tops) - below[:, :, :-1]).argmax(2)

    # Start at row 0, end at row U, never descend, and never climb faster than a path can.
    last = (lengths + 1 - width).clamp_min(0)
    first = first.maximum(last - (frames - 1 - t) * climb).minimum(last.minimum(t * climb))
    first = _running_max(first)
    first = _running_max((first - t * climb).flip(1)).flip(1) + t * climb
    return Band(first, heights.minimum(batch.lengths + 1))


def _running_max(values: Tensor) -> Tensor:
    if not _static.is_needed(values):
        return values.cummax(1).values
    # XLA cannot spread cummax over several chips.
    for power in range((values.shape[1] - 1).bit_length()):
        reach = 2**power
        values = values.maximum(torch.cat([values[:, :reach], values[:, :-reach]], 1))
    return values


@operator(
    f"(Tensor blank, Tensor label, Tensor frames, Tensor lengths, {RULES_SCHEMA})"
    " -> (Tensor, Tensor, Tensor)"
)
def _lattice_losses(
    blank: Tensor, label: Tensor, frames: Tensor, lengths: Tensor, *rules: Any
) -> tuple[Tensor, Tensor, Tensor]:
    size, max_frames, rows = blank.shape
    lattice = Lattice((size, max_frames, rows), frames, lengths, blank.device, packed=False)
    scores = ArcScores(blank, label).map(lambda x: x.detach().contiguous().view(-1))
    losses, arcs = weigh_arcs(backend_for(blank), scores, lattice, PathRules(*rules))
    return losses, arcs.blank.view(blank.shape), arcs.label.view(blank.shape)


@_lattice_losses.register_fake
def _(blank: Tensor, *_: Any) -> tuple[Tensor, ...]:
    return tuple(blank.new_empty(shape) for shape in (blank.shape[:1], blank.shape, blank.shape))


_lattice_losses.register_autograd(
    lambda ctx, scales: Arcs(*ctx.saved_tensors).scaled(-scales[:, None, None]).of_tokens,
    lambda ctx, _, arcs: ctx.save_for_backward(*arcs),
)
