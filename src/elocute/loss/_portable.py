"""The backend in plain tensor operations: for float64, for devices with no kernels of ours, and
as the yardstick of the GPU's self-check. As lean as the others, but slower."""

import torch
from torch import Tensor
from torch.nn import functional

from elocute.loss import _dropout
from elocute.loss._lattice import Lattice
from elocute.loss._steps import sum_padded_paths
from elocute.loss._types import Arcs, ArcScores, Gradients, Joiner, Moves, NodeScores, result_dtype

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


def _score(logits: Tensor, labels: Tensor, blank: int, nodes: Tensor, into: NodeScores) -> None:
    norm = logits.logsumexp(1)
    label = logits.gather(1, labels)[:, 0]
    scores = logits[:, blank] - norm, label - norm, norm
    for target, values in zip(into.of_tokens, scores, strict=True):
        target[nodes] = values


def _differentiate(
    logits: Tensor, labels: Tensor, blank: int, nodes: Tensor, norm: Tensor, arcs: Arcs
) -> Tensor:
    by_blank, by_label, norms = (x[nodes, None] for x in (*arcs.of_tokens, norm))
    gradient = (logits - norms).exp_().mul_(by_blank + by_label)
    gradient[:, blank] -= by_blank[:, 0]
    return gradient.scatter_add_(1, labels, -by_label)


def differentiate_durations(logits: Tensor, weights: Tensor) -> Tensor:
    return logits.softmax(1) * weights.sum(1, keepdim=True) - weights


def score_nodes(
    joiner: Joiner, lattice: Lattice, nodes: Tensor, into: NodeScores, is_bound: bool = False
) -> None:
    for tile in _tiles(nodes, max(joiner.weight.shape)):
        addresses = lattice.addresses(tile)
        logits, of_durations = logits_at(joiner, addresses).tensor_split([joiner.classes], 1)
        if into.durations is not None:
            into.durations[tile] = of_durations.log_softmax(1)
        logits = only_own_classes(logits, joiner, addresses) if is_bound else logits
        labels = _labels_at(joiner.labels, addresses, joiner.grid[1])
        _score(logits, labels, joiner.blank, tile, into)


def bound_nodes(joiner: Joiner, lattice: Lattice, nodes: Tensor, into: NodeScores) -> None:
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
        logits, of_durations = _logits(joiner, hidden).tensor_split([joiner.classes], 1)
        grad_logits = _differentiate(logits, labels, joiner.blank, tile, norm, arcs)
        if arcs.durations is not None:
            grad_durations = differentiate_durations(of_durations, arcs.durations[tile])
            grad_logits = torch.cat([grad_logits, grad_durations], 1)
        grad_logits *= gain
        gradients.weight.addmm_(grad_logits.T, hidden.to(norm.dtype))
        gradients.bias.add_(grad_logits.sum(0))
        grad_total = (grad_logits @ weight).mul_(slope)
        for target, rows in zip(gradients[:2], _rows(addresses, *joiner.grid[1:]), strict=True):
            target.flatten(0, 1).index_add_(0, rows, grad_total)
    return gradients


def score_logits(logits: Tensor, labels: Tensor, blank: int, addresses: Tensor) -> NodeScores:
    scores = NodeScores.unscored(logits.shape[:3].numel(), logits)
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


def sum_paths(scores: ArcScores, lattice: Lattice, moves: Moves) -> tuple[Tensor, Arcs]:
    totals = scores.blank.new_empty(len(lattice.frames))
    arcs = Arcs.zeros(scores)
    for group in lattice.padded_groups():
        totals[group.members], occupancies = sum_padded_paths(
            scores.map(group.padded), group.frames, group.lengths, moves
        )
        for padded, packed in zip(occupancies, arcs, strict=True):
            if padded is not None and packed is not None:
                group.put(padded, packed)
    return totals, arcs
