"""Paths through padded lattices, in plain tensor operations."""

import functools
from collections.abc import Callable, Iterable

import torch
from torch import Tensor
from torch.nn import functional

from elocute.loss._recurrence import scan
from elocute.loss._types import Arcs, ArcScores, Moves


def _log_add(first: Tensor, second: Tensor) -> Tensor:
    if first.device.type != "xla":
        return first.logaddexp(second)
    # XLA has no logaddexp, and would stop at every step for the host to compute it.
    low, high = first.minimum(second), first.maximum(second)
    return high.where(low == -torch.inf, high + (low - high).exp().log1p())


class ShearedLattice:
    """A lattice sheared so that every arc leads from one step to a later one.

    A step is an anti-diagonal, or a frame when each frame emits one symbol. Row u's blank arcs stay
    in row u and its label arcs go to row u + 1, so one recursion serves every topology. `blank` and
    `label` are [B, steps, reach, U + 1], where arc k skips k steps. Only TDT has a reach above 1.
    """

    def __init__(self, scores: ArcScores, frames: Tensor, lengths: Tensor, moves: Moves) -> None:
        """The scores are [B, T, U + 1]."""
        batch, self._max_frames, rows = scores.blank.shape
        device = scores.blank.device
        u = torch.arange(rows, device=device)
        self._shear = torch.zeros_like(u) if moves.one_per_frame else u
        count = self._max_frames + (0 if moves.one_per_frame else rows - 1)
        t = torch.arange(count, device=device)[:, None] - self._shear
        frames_left, labels_left = frames[:, None, None] - t, lengths[:, None, None] - u
        inside = (t >= 0) & (frames_left > 0) & (labels_left >= 0)
        index = t.clamp(0, self._max_frames - 1).expand(batch, -1, -1)
        wide = torch.float32 if device.type in ("mps", "xla") else torch.float64

        def sheared(values: Tensor, exists: Tensor) -> Tensor:
            return values.gather(1, index).to(wide).where(exists, -torch.inf)

        blank = sheared(scores.blank, inside)
        label = sheared(scores.label, inside & (labels_left > 0))
        self.blank, self.label = blank[:, :, None], label[:, :, None]
        if scores.durations is not None:
            columns = (sheared(column, inside) for column in scores.durations.unbind(3))
            jumps = dict(zip(moves.durations, columns, strict=True))
            reach = range(max(jumps) + 1)
            self.blank = torch.stack([blank + jumps.get(k + 1, -torch.inf) for k in reach], 2)
            # Other arcs that overshoot meet a dead end, but these could land on the end itself.
            labels = (label.where(k < frames_left, -torch.inf) for k in reach)
            self.label = torch.stack(
                [x + jumps.get(k, -torch.inf) for k, x in enumerate(labels)], 2
            )
        self.reach = self.blank.shape[2]
        self.last = frames + (0 if moves.one_per_frame else lengths)  # the step at which paths end
        self.last_row = lengths

    def forward(self, combine: Callable[[Tensor, Tensor], Tensor]) -> tuple[Tensor, Tensor]:
        """The score of reaching each node, [B, steps + 1, U + 1], and of reaching the end."""

        def advance(ahead: Tensor, blank: Tensor, label: Tensor) -> Tensor:
            """`ahead` has what has arrived so far at this step and at the next few."""
            alpha = ahead[:, :1]
            arrived = combine(alpha + blank, (alpha + label).roll(1, 2))  # the top row has no label
            if ahead.shape[1] == 1:
                return arrived
            return combine(arrived, functional.pad(ahead[:, 1:], (0, 0, 0, 1), value=-torch.inf))

        start = torch.full_like(self.blank[:, 0], -torch.inf)
        start[:, 0, 0] = 0
        alphas = scan(advance, start, self.blank, self.label)[:, :, 0]
        utterances = torch.arange(len(alphas), device=alphas.device)
        return alphas, alphas[utterances, self.last, self.last_row]

    def backward(self) -> Tensor:
        """The score of the way on from each node that an arc leads to, laid out as the arcs are."""

        def retreat(ahead: Tensor, blank: Tensor, label: Tensor, is_end: Tensor) -> Tensor:
            ways = _log_add(ahead + blank, ahead.roll(-1, 2) + label)
            beta = functools.reduce(_log_add, ways.unbind(1)).masked_fill(is_end, 0)[:, None]
            return beta if ahead.shape[1] == 1 else torch.cat([beta, ahead[:, :-1]], 1)

        _, count, reach, rows = self.blank.shape
        step, k, u = (torch.arange(size, device=self.last.device) for size in (count, reach, rows))
        is_last_step = step + 1 == self.last[:, None]
        is_end = is_last_step[:, :, None] & (u == self.last_row[:, None, None])
        start = torch.full_like(self.blank[:, 0], -torch.inf)
        start = start.masked_fill(is_end[:, -1, None] & (k == 0)[:, None], 0)
        inputs = self.blank[:, 1:], self.label[:, 1:], is_end[:, :-1]
        return scan(retreat, start, *(x.flip(1) for x in inputs)).flip(1)

    def best_arrivals(self, alphas: Tensor) -> Tensor:
        """[B, steps, U + 1]: how the best path gets to each node of the step after.

        That is twice the steps that its last arc skips, plus 1 if that arc is a label.
        """
        before = alphas[:, :-1, None]
        leaving = torch.stack([before + self.blank, (before + self.label).roll(1, 3)], 3)
        arriving = torch.full_like(leaving, -torch.inf)
        for k in range(min(self.reach, leaving.shape[1])):
            arriving[:, k:, k] = leaving[:, : leaving.shape[1] - k, k]
        return arriving.flatten(2, 3).argmax(2)

    def unshear(self, parts: Iterable[Tensor]) -> Tensor:
        """The sum of some arrays [B, steps, U + 1], as [B, T, U + 1]."""
        values = functools.reduce(torch.add, parts)
        steps = torch.arange(self._max_frames, device=values.device)[:, None] + self._shear
        return values.gather(1, steps.expand(len(values), -1, -1))


def sum_padded_paths(
    scores: ArcScores, frames: Tensor, lengths: Tensor, moves: Moves
) -> tuple[Tensor, Arcs]:
    """As a backend's `sum_paths`, on arrays [B, T, U + 1]."""
    dtype = scores.blank.dtype
    steps = ShearedLattice(scores, frames, lengths, moves)
    alpha, total = steps.forward(_log_add)
    beta = steps.backward()
    before = alpha[:, :-1, None] - total.masked_fill(total == -torch.inf, 0)[:, None, None, None]
    blanks, labels = (
        (before + arc + after).exp().where(arc != -torch.inf, 0).to(dtype).unbind(2)
        for arc, after in ((steps.blank, beta), (steps.label, beta.roll(-1, 3)))
    )
    durations = [
        steps.unshear([labels[d], blanks[d - 1]] if d else [labels[d]]) for d in moves.durations
    ]
    by_duration = torch.stack(durations, 3) if durations else None
    return total.to(dtype), Arcs(steps.unshear(blanks), steps.unshear(labels), by_duration)
