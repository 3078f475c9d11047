"""The loss on logits that exist already, with torchaudio's signature."""

from typing import Any

import torch
from torch import Tensor

from elocute.loss import _checks
from elocute.loss._backends import backend_for
from elocute.loss._lattice import Lattice
from elocute.loss._opaque import operator
from elocute.loss._paths import PathRules, reduce, weigh_arcs
from elocute.loss._types import Arcs, NodeScores, Reduction, result_dtype


def rnnt_loss(
    logits: Tensor,
    targets: Tensor,
    logit_lengths: Tensor,
    target_lengths: Tensor,
    blank: int = -1,
    clamp: float = -1,
    reduction: Reduction = "mean",
    fused_log_softmax: bool = True,
) -> Tensor:
    """A drop-in for `torchaudio.functional.rnnt_loss`. No node is skipped.

    Args:
        logits: [B, T, U + 1, V].
        targets: [B, U] label ids.
        logit_lengths: [B] frames of each utterance, at least 1.
        target_lengths: [B] labels of each utterance.
        blank: the blank's id; a negative one counts from the end.
        clamp: if positive, limits each element of an utterance's gradient to plus or minus this.
        reduction: "none", "sum" or "mean" (over utterances).
        fused_log_softmax: False says that `logits` are log-probabilities already.

    Returns:
        Negative log-likelihoods in float32, or in float64 for float64 logits.
    """
    _checks.check_choices(reduction=reduction)
    _checks.check_tensor("logits", logits, batch=None, frames=None, rows=None, vocabulary=None)
    targets, frames, lengths = _checks.check_transcripts(
        targets, logit_lengths, target_lengths, len(logits), "logit_lengths"
    )
    _, max_frames, rows, classes = logits.shape
    blank = _checks.blank_index(blank, classes)
    labels = _checks.checked_labels(
        targets, frames, lengths, max_frames, rows, classes, blank, "logit_lengths", logits.device
    )
    losses = _logit_losses(logits, labels, frames, lengths, blank, clamp, fused_log_softmax)[0]
    return reduce(losses, reduction)


def _label_index(labels: Tensor, logits: Tensor) -> Tensor:
    return labels[:, None, :, None].expand(-1, logits.shape[1], -1, -1)


@operator()
def _logit_losses(
    logits: Tensor,
    labels: Tensor,
    frames: Tensor,
    lengths: Tensor,
    blank: int,
    clamp: float,
    normalise: bool,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    logits = logits.detach().contiguous()
    backend = backend_for(logits)
    size, max_frames, rows, _ = logits.shape
    grid = size, max_frames, rows
    lattice = Lattice(grid, frames, lengths, logits.device, packed=False)
    if normalise:
        scores = backend.score_logits(logits, labels, blank, lattice.nodes())
    else:
        arc_logits = logits[..., blank], logits.gather(3, _label_index(labels, logits))
        blanks, label = (x.to(result_dtype(logits)).contiguous().view(-1) for x in arc_logits)
        scores = NodeScores(blanks, label, torch.zeros_like(label))
    losses, arcs = weigh_arcs(backend, scores.of_arcs, lattice, PathRules())
    return losses, scores.norm.view(grid), arcs.blank.view(grid), arcs.label.view(grid)


@_logit_losses.register_fake
def _(logits: Tensor, *_: Any) -> tuple[Tensor, ...]:
    dtype = result_dtype(logits)
    return tuple(logits.new_empty(logits.shape[:axes], dtype=dtype) for axes in (1, 3, 3, 3))


@operator()
def _logit_gradients(
    logits: Tensor,
    labels: Tensor,
    norm: Tensor,
    blank_arcs: Tensor,
    label_arcs: Tensor,
    scales: Tensor,
    blank: int,
    clamp: float,
    normalise: bool,
) -> Tensor:
    logits = logits.detach().contiguous()
    arcs = Arcs(blank_arcs, label_arcs)
    if clamp <= 0:  # otherwise the scale must come after the clamp, in a pass of its own
        arcs = arcs.scaled(scales[:, None, None])
    if normalise:
        flat = Arcs(arcs.blank.flatten(), arcs.label.flatten())
        gradient = backend_for(logits).logits_gradient(logits, labels, blank, norm.flatten(), flat)
    else:
        gradient = torch.zeros_like(logits)
        gradient.scatter_(3, _label_index(labels, logits), -arcs.label[..., None].to(logits.dtype))
        gradient[..., blank] = -arcs.blank
    if clamp > 0:
        gradient.clamp_(-clamp, clamp).mul_(scales[:, None, None, None])
    return gradient


@_logit_gradients.register_fake
def _(logits: Tensor, *_: Any) -> Tensor:
    return logits.new_empty(logits.shape)


def _save(ctx: Any, inputs: tuple[Any, ...], per_node: tuple[Tensor, ...]) -> None:
    ctx.save_for_backward(*inputs[:2], *per_node)
    ctx.options = inputs[4:]


def _backward(ctx: Any, scales: Tensor) -> list[Tensor]:
    return [_logit_gradients(*ctx.saved_tensors, scales, *ctx.options)]


_logit_losses.register_autograd(_backward, _save)
