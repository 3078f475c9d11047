"""The loss for XLA, where a shape may not depend on a value and no value is read by the host.

So every node of the padded lattice is scored, and its logits are kept for the backward pass.
"""

import torch
from torch import Tensor
from torch.nn import functional

from elocute.loss import _portable
from elocute.loss._lattice import Rules, node_mask, result_dtype, weigh_arcs
from elocute.loss._types import Arcs, Joiner


def is_needed(tensor: Tensor) -> bool:
    return tensor.device.type == "xla"


def labels_of(targets: Tensor, lengths: Tensor, rows: int, blank: int) -> Tensor:
    """`Joiner.labels`, unchecked: XLA clamps an index that is out of range."""
    labels = functional.pad(targets, (0, rows))[:, :rows]
    return labels.masked_fill(torch.arange(rows, device=labels.device) >= lengths[:, None], blank)


def lattice_losses(
    blank: Tensor, label: Tensor, frames: Tensor, lengths: Tensor, rules: Rules
) -> tuple[Tensor, Arcs]:
    """As `weigh_arcs`, with losses that can be differentiated."""
    losses, arcs = weigh_arcs(_portable, blank.detach(), label.detach(), frames, lengths, rules)
    blank, label = (x.masked_fill(x == -torch.inf, 0) for x in (blank, label))
    carrier = -(arcs.blank * blank + arcs.label * label).sum((1, 2))  # has the losses' gradient
    return losses + (carrier - carrier.detach()), arcs


def joiner_losses(
    joiner: Joiner, frames: Tensor, lengths: Tensor, band: Tensor | None, rules: Rules
) -> Tensor:
    is_off = ~node_mask(joiner.grid, frames, lengths, rules.one_per_frame, band)
    total = (joiner.enc[:, :, None] + joiner.pred[:, None]).masked_fill(is_off[..., None], 0)
    hidden = functional.dropout(total.tanh() if joiner.tanh else total.relu(), joiner.dropout)
    logits = functional.linear(hidden, joiner.weight, joiner.bias).to(result_dtype(hidden))
    log_probs = logits.log_softmax(3)
    labels = joiner.labels[:, None, :, None].expand(*joiner.grid, 1)
    scores = log_probs[..., joiner.blank], log_probs.gather(3, labels)[..., 0]
    blank, label = (x.masked_fill(is_off, -torch.inf) for x in scores)
    return lattice_losses(blank, label, frames, lengths, rules)[0]
