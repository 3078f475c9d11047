"""The steps between the kernels: which nodes to score, and what weight each arc's gradient gets."""

from typing import NamedTuple

import torch
from torch import Tensor

from elocute.loss._types import Arcs, Backend, Reduction


class Rules(NamedTuple):
    """How paths are summed, and how their occupancies become gradients."""

    one_per_frame: bool = False
    delay_penalty: float = 0.0
    fastemit: float = 0.0
    skip_tolerance: float = 0.0


def node_mask(
    grid: tuple[int, int, int],
    frames: Tensor,
    lengths: Tensor,
    one_per_frame: bool = False,
    band: Tensor | None = None,
) -> Tensor:
    """bool [B, T, U + 1]: the nodes on some path. `band` [B, T, 2] has each frame's rows."""
    t = torch.arange(grid[1], device=frames.device)[:, None]
    u = torch.arange(grid[2], device=frames.device)
    frames = frames[:, None, None]
    lengths = lengths[:, None, None]
    mask = (t < frames) & (u <= lengths)
    if one_per_frame:
        mask &= (u <= t) & (lengths - u <= frames - t)
    if band is not None:
        mask &= (u >= band[..., :1]) & (u < band[..., 1:])
    return mask


def node_indices(mask: Tensor) -> Tensor:
    return mask.flatten().nonzero()[:, 0]


def weigh_arcs(
    backend: Backend, blank: Tensor, label: Tensor, frames: Tensor, lengths: Tensor, rules: Rules
) -> tuple[Tensor, Arcs]:
    """Each utterance's loss, and minus its derivative by each arc's log-probability."""
    if rules.delay_penalty:
        t = torch.arange(label.shape[1], device=label.device, dtype=label.dtype)
        label = label + rules.delay_penalty * ((frames[:, None] - 1) / 2 - t)[:, :, None]
    log_probability, arcs = backend.sum_paths(blank, label, frames, lengths, rules.one_per_frame)
    if rules.skip_tolerance:
        # A path crosses each diagonal once, so a diagonal's occupancies sum to 1, and it has at
        # most min(T, U + 1) nodes: what falls below this floor is under `skip_tolerance` of it.
        floor = rules.skip_tolerance / torch.minimum(frames, lengths + 1)
        skipped = arcs.blank + arcs.label < floor[:, None, None]
        arcs.blank.masked_fill_(skipped, 0)
        arcs.label.masked_fill_(skipped, 0)
    if rules.fastemit:
        arcs.label.mul_(1 + rules.fastemit)
    return -log_probability, arcs


def weighted_nodes(arcs: Arcs) -> Tensor:
    """The nodes that have a gradient. NaN counts as one, so that it is never hidden."""
    return node_indices((arcs.blank != 0) | (arcs.label != 0))


def scale_arcs(arcs: Arcs, scales: Tensor) -> Arcs:
    scales = scales.to(arcs.blank.dtype)[:, None, None]
    return Arcs(arcs.blank * scales, arcs.label * scales)


def without_infinities(losses: Tensor) -> Tensor:
    return losses.masked_fill(losses == torch.inf, 0)


def reduce(losses: Tensor, reduction: Reduction) -> Tensor:
    if reduction == "none":
        return losses
    return losses.sum() if reduction == "sum" else losses.mean()


def result_dtype(inputs: Tensor) -> torch.dtype:
    return torch.promote_types(inputs.dtype, torch.float32)
