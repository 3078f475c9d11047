"""The loss for XLA, where a shape may not depend on a value and no value is read by the host.

So every node of the padded lattice is scored, and its logits are kept for the backward pass.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from elocute.loss._lattice import Band
from elocute.loss._paths import PathRules, apply_penalties, gradient_weights
from elocute.loss._steps import sum_padded_paths
from elocute.loss._types import Arcs, ArcScores, Joiner, result_dtype


@dataclass
class _Padded:
    """The layout of arrays [B, T, U + 1]."""

    frames: Tensor
    lengths: Tensor
    most_frames: int

    def spread(self, values: Tensor) -> Tensor:
        return values[:, None, None]

    def node_frames(self) -> Tensor:
        return torch.arange(self.most_frames, device=self.frames.device)[:, None]


def is_needed(tensor: Tensor) -> bool:
    return tensor.device.type == "xla"


def labels_of(targets: Tensor, lengths: Tensor, rows: int, blank: int) -> Tensor:
    """`Joiner.labels`, unchecked: XLA clamps an index that is out of range."""
    labels = functional.pad(targets, (0, rows))[:, :rows]
    return labels.masked_fill(torch.arange(rows, device=labels.device) >= lengths[:, None], blank)


def lattice_losses(
    scores: ArcScores, frames: Tensor, lengths: Tensor, rules: PathRules
) -> tuple[Tensor, Arcs]:
    """As `weigh_arcs`, with losses that can be differentiated."""
    layout = _Padded(frames, lengths, scores.blank.shape[1])
    with torch.no_grad():
        log_probabilities, occupancies = sum_padded_paths(
            apply_penalties(scores, layout, rules), frames, lengths, rules.moves
        )
    arcs = gradient_weights(occupancies, layout, rules)
    blank, label = (x.masked_fill(x == -torch.inf, 0) for x in (scores.blank, scores.label))
    weighted = arcs.blank * blank + arcs.label * label
    if scores.durations is not None and arcs.durations is not None:
        weighted = weighted + (scores.durations * arcs.durations).sum(3)
    carrier = -weighted.sum((1, 2))  # has the losses' gradient
    return (carrier - carrier.detach()) - log_probabilities, arcs


def joiner_losses(
    joiner: Joiner, frames: Tensor, lengths: Tensor, band: Band | None, rules: PathRules
) -> Tensor:
    t, u = (torch.arange(size, device=frames.device) for size in joiner.grid[1:])
    is_off = (t[:, None] >= frames[:, None, None]) | (u > lengths[:, None, None])
    if band:
        above_first = u - band.first_rows[:, :, None]
        is_off |= (above_first < 0) | (above_first >= band.heights[:, None, None])
    total = (joiner.enc[:, :, None] + joiner.pred[:, None]).masked_fill(is_off[..., None], 0)
    hidden = functional.dropout(total.tanh() if joiner.tanh else total.relu(), joiner.dropout)
    logits = functional.linear(hidden, joiner.weight, joiner.bias).to(result_dtype(hidden))
    durations = None
    if joiner.duration_rows:
        durations = logits[..., joiner.classes :].log_softmax(3)
        logits = logits[..., : joiner.classes]
    log_probs = logits.log_softmax(3)
    labels = joiner.labels[:, None, :, None].expand(*joiner.grid, 1)
    arcs = log_probs[..., joiner.blank], log_probs.gather(3, labels)[..., 0]
    blank, label = (x.masked_fill(is_off, -torch.inf) for x in arcs)
    return lattice_losses(ArcScores(blank, label, durations), frames, lengths, rules)[0]
