"""The backend in plain tensor operations: for float64, for devices with no kernels of ours, and
as the yardstick of the GPU's self-check. As lean as the others, but slower."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from elocute.loss import _dropout
from elocute.loss._lattice import Lattice
from elocute.loss._recurrence import scan
from elocute.loss._types import Arcs, Gradients, Joiner, Scores, result_dtype

_TILE_ELEMENTS = 2**23


def _tiles(nodes: Tensor, width: int) -> tuple[Tensor, ...]:
    return nodes.split(max(1, _TILE_ELEMENTS // width))


def _rows(addresses: Tensor, frames: int, rows: int) -> tuple[Tensor, Tensor]:
    """Each node's row in the flattened `enc` and in the flattened `pred`."""
    return addresses // rows, addresses // (frames * rows) * rows + addresses % rows


def _activate(joiner: Joiner, addresses: Tensor) -> tuple[Tensor, Tensor]:
    """The nodes' hidden vectors, and their derivatives by `enc + pred`."""
    _, frames, rows = joiner.grid
    enc_rows, pred_rows = _rows(addresses, frames, rows)
    total = joiner.enc.flatten(0, 1)[enc_rows] + joiner.pred.flatten(0, 1)[pred_rows]
    hidden = total.tanh() if joiner.tanh else total.relu()
    slope = 1 - hidden * hidden if joiner.tanh else (total > 0).to(total.dtype)
    if joiner.dropout:
        seeds = joiner.seeds[enc_rows // frames]
        keep = _dropout.keep_mask(
            seeds, enc_rows % frames, addresses % rows, total.shape[1], joiner.dropout
        )
        hidden, slope = (x * keep / (1 - joiner.dropout) for x in (hidden, slope))
    return hidden, slope


def _logits(joiner: Joiner, hidden: Tensor) -> Tensor:
    return functional.linear(hidden, joiner.weight, joiner.bias).to(result_dtype(hidden))


def logits_at(joiner: Joiner, addresses: Tensor) -> Tensor:
    return _logits(joiner, _activate(joiner, addresses)[0])


def only_own_classes(logits: Tensor, joiner: Joiner, addresses: Tensor) -> Tensor:
    """The logits, with -inf for all but blank and the labels of each node's utterance."""
    _, frames, rows = joiner.grid
    classes = joiner.labels[addresses // (frames * rows)]
    return torch.full_like(logits, -torch.inf).scatter_(1, classes, logits.gather(1, classes))


def _labels_at(labels: Tensor, addresses: Tensor, frames: int) -> Tensor:
    return labels.flatten()[_rows(addresses, frames, labels.shape[1])[1], None]


def _score(logits: Tensor, labels: Tensor, blank: int, nodes: Tensor, into: Scores) -> None:
    norm = logits.logsumexp(1)
    label = logits.gather(1, labels)[:, 0]
    for target, values in zip(into, (logits[:, blank] - norm, label - norm, norm), strict=True):
        target[nodes] = values


def _differentiate(
    logits: Tensor, labels: Tensor, blank: int, nodes: Tensor, norm: Tensor, arcs: Arcs
) -> Tensor:
    by_blank, by_label, norms = (x[nodes, None] for x in (*arcs, norm))
    gradient = (logits - norms).exp_().mul_(by_blank + by_label)
    gradient[:, blank] -= by_blank[:, 0]
    return gradient.scatter_add_(1, labels, -by_label)


def score_nodes(
    joiner: Joiner, lattice: Lattice, nodes: Tensor, into: Scores, is_bound: bool = False
) -> None:
    for tile in _tiles(nodes, max(joiner.weight.shape)):
        addresses = lattice.addresses(tile)
        logits = logits_at(joiner, addresses)
        logits = only_own_classes(logits, joiner, addresses) if is_bound else logits
        labels = _labels_at(joiner.labels, addresses, joiner.grid[1])
        _score(logits, labels, joiner.blank, tile, into)


def bound_nodes(joiner: Joiner, lattice: Lattice, nodes: Tensor, into: Scores) -> None:
    """No quicker than scoring them: it is here to check the other backends against."""
    score_nodes(joiner, lattice, nodes, into, is_bound=True)


def backpropagate(
    joiner: Joiner, lattice: Lattice, norm: Tensor, arcs: Arcs, gain: Tensor
) -> Gradients:
    gradients = Gradients.zeros(joiner, lattice)
    weight = joiner.weight.to(norm.dtype)  # half precision would lose the small gradients
    for tile in _tiles(arcs.have_weight().nonzero()[:, 0], max(weight.shape)):
        addresses = lattice.addresses(tile)
        hidden, slope = _activate(joiner, addresses)
        labels = _labels_at(joiner.labels, addresses, joiner.grid[1])
        by_logits = _differentiate(_logits(joiner, hidden), labels, joiner.blank, tile, norm, arcs)
        by_logits *= gain
        gradients.weight.addmm_(by_logits.T, hidden.to(norm.dtype))
        gradients.bias.add_(by_logits.sum(0))
        by_total = (by_logits @ weight).mul_(slope)
        for target, rows in zip(gradients[:2], _rows(addresses, *joiner.grid[1:]), strict=True):
            target.flatten(0, 1).index_add_(0, rows, by_total)
    return gradients


def score_logits(logits: Tensor, labels: Tensor, blank: int, addresses: Tensor) -> Scores:
    scores = Scores.unscored(logits.shape[:3].numel(), logits)
    for tile in _tiles(addresses, logits.shape[3]):
        values = logits.flatten(0, 2)[tile].to(scores.norm.dtype)
        _score(values, _labels_at(labels, tile, logits.shape[1]), blank, tile, scores)
    return scores


def logits_gradient(logits: Tensor, labels: Tensor, blank: int, norm: Tensor, arcs: Arcs) -> Tensor:
    gradient = torch.zeros_like(logits)
    for tile in _tiles(arcs.have_weight().nonzero()[:, 0], logits.shape[3]):
        values = logits.flatten(0, 2)[tile].to(norm.dtype)
        leaving = _labels_at(labels, tile, logits.shape[1])
        values = _differentiate(values, leaving, blank, tile, norm, arcs)
        gradient.flatten(0, 2)[tile] = values.to(logits.dtype)
    return gradient


def _log_add(first: Tensor, second: Tensor) -> Tensor:
    if first.device.type != "xla":
        return first.logaddexp(second)
    # XLA has no logaddexp, and would stop at every step for the host to compute it.
    low, high = first.minimum(second), first.maximum(second)
    return high.where(low == -torch.inf, high + (low - high).exp().log1p())


class Steps:
    """A lattice sheared so that every arc leads from one step to the next.

    A step is an anti-diagonal, or a frame when each frame emits one symbol. Row u's blank arc stays
    in row u and its label arc goes to row u + 1, so one recursion serves both topologies.
    """

    def __init__(
        self, blank: Tensor, label: Tensor, frames: Tensor, lengths: Tensor, one_per_frame: bool
    ) -> None:
        batch, self._max_frames, rows = blank.shape
        u = torch.arange(rows, device=blank.device)
        self._shear = torch.zeros_like(u) if one_per_frame else u
        count = self._max_frames + (0 if one_per_frame else rows - 1)
        t = torch.arange(count, device=blank.device)[:, None] - self._shear
        inside = (t >= 0) & (t < frames[:, None, None]) & (u <= lengths[:, None, None])
        index = t.clamp(0, self._max_frames - 1).expand(batch, -1, -1)
        has_float64 = blank.device.type not in ("mps", "xla")
        wide = torch.float64 if has_float64 else torch.float32
        self.blank = blank.gather(1, index).to(wide).where(inside, -torch.inf)
        has_label = inside & (u < lengths[:, None, None])
        self.label = label.gather(1, index).to(wide).where(has_label, -torch.inf)
        self.last = frames + (0 if one_per_frame else lengths)  # the step at which paths end
        self.last_row = lengths

    def forward(self, combine: Callable[[Tensor, Tensor], Tensor]) -> tuple[Tensor, Tensor]:
        """The score of reaching each node, [B, steps + 1, U + 1], and of reaching the end."""

        def advance(alpha: Tensor, blank: Tensor, label: Tensor) -> Tensor:
            return combine(alpha + blank, (alpha + label).roll(1, 1))  # the last row has no label

        start = torch.full_like(self.blank[:, 0], -torch.inf)
        start[:, 0] = 0
        alphas = scan(advance, start, self.blank, self.label)
        utterances = torch.arange(len(alphas), device=alphas.device)
        return alphas, alphas[utterances, self.last, self.last_row]

    def backward(self) -> Tensor:
        """The score of the way on from each node of the step after: [B, steps, U + 1]."""

        def retreat(beta: Tensor, blank: Tensor, label: Tensor, is_end: Tensor) -> Tensor:
            return _log_add(beta + blank, beta.roll(-1, 1) + label).masked_fill(is_end, 0)

        step, u = (torch.arange(size, device=self.last.device) for size in self.blank.shape[1:])
        is_last_step = step + 1 == self.last[:, None]
        is_end = is_last_step[:, :, None] & (u == self.last_row[:, None, None])
        start = torch.full_like(self.blank[:, 0], -torch.inf).masked_fill(is_end[:, -1], 0)
        inputs = self.blank[:, 1:], self.label[:, 1:], is_end[:, :-1]
        return scan(retreat, start, *(x.flip(1) for x in inputs)).flip(1)

    def unshear(self, values: Tensor) -> Tensor:
        steps = torch.arange(self._max_frames, device=values.device)[:, None] + self._shear
        return values.gather(1, steps.expand(len(values), -1, -1))


def sum_paths(
    blank: Tensor, label: Tensor, lattice: Lattice, one_per_frame: bool
) -> tuple[Tensor, Arcs]:
    totals = blank.new_empty(len(lattice.frames))
    arcs = Arcs(torch.zeros_like(blank), torch.zeros_like(blank))
    for group in lattice.padded_groups():
        totals[group.members], occupancies = sum_padded_paths(
            group.padded(blank), group.padded(label), group.frames, group.lengths, one_per_frame
        )
        for padded, packed in zip(occupancies, arcs, strict=True):
            group.put(padded, packed)
    return totals, arcs


def sum_padded_paths(
    blank: Tensor, label: Tensor, frames: Tensor, lengths: Tensor, one_per_frame: bool
) -> tuple[Tensor, Arcs]:
    """As `sum_paths`, on arrays [B, T, U + 1]."""
    steps = Steps(blank, label, frames, lengths, one_per_frame)
    alpha, total = steps.forward(_log_add)
    beta = steps.backward()
    before = alpha[:, :-1] - total.masked_fill(total == -torch.inf, 0)[:, None, None]
    occupancies = (
        steps.unshear((before + arc + after).exp().where(arc != -torch.inf, 0)).to(blank.dtype)
        for arc, after in ((steps.blank, beta), (steps.label, beta.roll(-1, 2)))
    )
    return total.to(blank.dtype), Arcs(*occupancies)
