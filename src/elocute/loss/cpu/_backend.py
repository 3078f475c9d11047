"""The CPU backend: each thread takes a run of nodes through torch's products and numba's kernels,
a cache-sized tile at a time."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from elocute.loss import _dropout
from elocute.loss._lattice import Lattice
from elocute.loss._types import Arcs, ArcScores, Gradients, Joiner, Moves, NodeScores
from elocute.loss.cpu import _kernels as kernels
from elocute.loss.cpu import _paths as paths
from elocute.loss.cpu._threads import map_ranges

_TILE_FLOATS = 3 * 2**18  # hidden vectors and logits together
_BOUND_TILE_FLOATS = 2**17  # with few classes, it is the hidden vectors that must stay in the cache
_MAX_TILE = 1024
_MIN_TILE = 128  # with fewer rows a product waits on reading the weights
_THREAD_FLOATS = 2**16  # the least work that is worth a thread
_THREAD_NODES = 4096  # the same, for summing paths
_IN_ORDER = np.arange(_MAX_TILE)
_NO_DURATIONS = np.empty((0, 0), np.float32)


def _flat(tensor: Tensor) -> ndarray:
    return tensor.numpy().reshape(-1)


def _matrix(tensor: Tensor) -> ndarray:
    return tensor.numpy().reshape(-1, tensor.shape[-1])


def _by_duration(values: NodeScores | ArcScores | Arcs) -> ndarray:
    return _NO_DURATIONS if values.durations is None else values.durations.numpy()


def _score_arrays(scores: NodeScores) -> tuple[ndarray, ...]:
    return *map(_flat, scores.of_tokens), _by_duration(scores)


def _weight_arrays(arcs: Arcs, norm: Tensor) -> tuple[ndarray, ...]:
    return *map(_flat, arcs.of_tokens), _flat(norm), _by_duration(arcs)


def _lookup_for(logits: Tensor, labels: Tensor, blank: int) -> kernels.ArcLookup:
    no_bias = np.zeros(logits.shape[3], np.float32)
    return kernels.ArcLookup(no_bias, _flat(labels), blank, logits.shape[1], logits.shape[2])


class _Output(NamedTuple):
    """The output layer, or some of its classes."""

    weight: Tensor
    lookup: kernels.ArcLookup

    def project(self, hidden: ndarray, logits: ndarray) -> None:
        torch.mm(torch.from_numpy(hidden), self.weight.T, out=torch.from_numpy(logits))


class _Tiles:
    """One joiner, as the threads see it.

    They get arrays and plain tensors, never the caller's: autograd's and inference mode's rules
    are kept per thread.
    """

    def __init__(self, joiner: Joiner, lattice: Lattice, floats: int, classes: int) -> None:
        self.width = joiner.weight.shape[1]
        # `.numpy()` would pin the parameters' storage, which FSDP must be able to free.
        bias = joiner.bias.detach().clone().numpy()
        self.output = _Output(
            joiner.weight.detach(),
            kernels.ArcLookup(bias, _flat(joiner.labels), joiner.blank, *joiner.grid[1:]),
        )
        self.inputs = kernels.Inputs(
            _matrix(joiner.enc),
            _matrix(joiner.pred),
            *joiner.grid[1:],
            joiner.tanh,
            joiner.seeds.numpy(),
            _dropout.unit_keys(self.width, joiner.enc.device).numpy(),
            _dropout.threshold(joiner.dropout),
            1.0 - joiner.dropout,
        )
        self._layout = lattice.host.starts, lattice.host.heights, *joiner.grid[1:]
        self.size = min(max(floats // (classes + self.width), _MIN_TILE), _MAX_TILE)
        self.grain = _THREAD_FLOATS // (classes + self.width)

    def cut(self, start: int, stop: int) -> Iterator[slice]:
        """Even tiles, so that the last is not a sliver."""
        nodes = stop - start
        count = math.ceil(nodes / self.size)
        for index in range(count):
            yield slice(start + nodes * index // count, start + nodes * (index + 1) // count)

    def buffer(self, width: int) -> ndarray:
        return np.empty((self.size, width), np.float32)

    def addresses(self, nodes: ndarray) -> ndarray:
        return kernels.addresses_of(nodes, *self._layout)

    def score(
        self,
        output: _Output,
        nodes: ndarray,
        hidden: ndarray,
        logits: ndarray,
        into: tuple[ndarray, ...],
    ) -> None:
        addresses = self.addresses(nodes)
        kernels.activate(self.inputs, addresses, hidden)
        output.project(hidden[: len(nodes)], logits[: len(nodes)])
        kernels.score(output.lookup, nodes, addresses, logits, _IN_ORDER, into)


def score_nodes(
    joiner: Joiner, lattice: Lattice, nodes: Tensor, into: NodeScores, store: ndarray | None = None
) -> None:
    """`store` [N, V] receives the logits of the first N nodes, for `add_gradients`."""
    classes = len(joiner.weight)
    tiles = _Tiles(joiner, lattice, _TILE_FLOATS, classes)
    indices = nodes.numpy()
    scores = _score_arrays(into)

    def score_range(start: int, stop: int) -> None:
        hidden, scratch = tiles.buffer(tiles.width), tiles.buffer(classes)
        if store is not None:
            stored = min(max(len(store), start), stop)
            for tile in tiles.cut(start, stored):
                tiles.score(tiles.output, indices[tile], hidden, store[tile], scores)
            start = stored
        for tile in tiles.cut(start, stop):
            tiles.score(tiles.output, indices[tile], hidden, scratch, scores)

    map_ranges(score_range, len(indices), tiles.grain)


def bound_nodes(joiner: Joiner, lattice: Lattice, nodes: Tensor, into: NodeScores) -> None:
    tiles = _Tiles(joiner, lattice, _BOUND_TILE_FLOATS, classes=0)
    indices = nodes.numpy()
    scores = _score_arrays(into)
    whole, labels = tiles.output, joiner.labels.numpy()
    columns = np.empty_like(labels)
    ends = np.searchsorted(indices, lattice.host.stops)

    def own_output(b: int) -> _Output:
        classes, columns[b] = np.unique(labels[b], return_inverse=True)
        classes = np.concatenate([classes, np.arange(joiner.classes, len(joiner.weight))])
        lookup = whole.lookup._replace(
            bias=whole.lookup.bias[classes],
            labels=columns.reshape(-1),
            blank=int(np.searchsorted(classes, joiner.blank)),
        )
        return _Output(whole.weight[torch.from_numpy(classes)], lookup)

    def bound_range(start: int, stop: int) -> None:
        hidden = tiles.buffer(tiles.width)
        while start < stop:
            b = int(np.searchsorted(ends, start, "right"))
            output, end = own_output(b), min(int(ends[b]), stop)
            logits = tiles.buffer(len(output.weight))
            for tile in tiles.cut(start, end):
                tiles.score(output, indices[tile], hidden, logits, scores)
            start = end

    map_ranges(bound_range, len(indices), tiles.grain)


def backpropagate(
    joiner: Joiner, lattice: Lattice, norm: Tensor, arcs: Arcs, gain: Tensor
) -> Gradients:
    gradients = Gradients.zeros(joiner, lattice)
    nodes = np.flatnonzero(arcs.have_weight().numpy())
    add_gradients(joiner, lattice, nodes, norm, arcs, float(gain), gradients)
    return gradients


def add_gradients(
    joiner: Joiner,
    lattice: Lattice,
    nodes: ndarray,
    norm: Tensor,
    arcs: Arcs,
    gain: float,
    into: Gradients,
    stored: tuple[ndarray, ndarray] | None = None,
) -> None:
    """`stored` has logits, and each node's row among them. Without it they are computed again."""
    classes = len(joiner.weight)
    tiles = _Tiles(joiner, lattice, _TILE_FLOATS, classes)
    weight, lookup = tiles.output
    weights = _weight_arrays(arcs, norm)
    _, frames, rows = joiner.grid
    totals = _matrix(into.enc), _matrix(into.pred)

    def add_range(start: int, stop: int) -> tuple[list[kernels.RowSums], Tensor, Tensor]:
        enc_row = int(tiles.addresses(nodes[start : start + 1])[0]) // rows
        b = enc_row // frames
        apart = (enc_row, 1), (b * rows, lattice.host.lengths[b] + 1)
        grad_inputs = [
            kernels.RowSums(total, np.zeros((count, tiles.width), np.float32), first)
            for total, (first, count) in zip(totals, apart, strict=True)
        ]
        grad_weight, grad_bias = torch.zeros_like(weight), weight.new_zeros(classes)
        hidden, grad_hidden = tiles.buffer(tiles.width), tiles.buffer(tiles.width)
        grad_logits = tiles.buffer(classes)
        logits = stored[0] if stored else tiles.buffer(classes)
        for tile in tiles.cut(start, stop):
            part = nodes[tile]
            size, addresses = len(part), tiles.addresses(part)
            kernels.activate(tiles.inputs, addresses, hidden)
            if not stored:
                tiles.output.project(hidden[:size], logits[:size])
            sources = stored[1][tile] if stored else _IN_ORDER
            kernels.differentiate(
                lookup, part, addresses, logits, sources, weights, grad_logits, _IN_ORDER
            )
            gradient = torch.from_numpy(grad_logits[:size])
            grad_bias.add_(gradient.sum(0))
            grad_weight.addmm_(gradient.T, torch.from_numpy(hidden[:size]))
            torch.mm(gradient, weight, out=torch.from_numpy(grad_hidden[:size]))
            kernels.scatter(tiles.inputs, addresses, hidden, grad_hidden, *grad_inputs, gain)
        return grad_inputs, grad_weight, grad_bias

    for grad_inputs, grad_weight, grad_bias in map_ranges(add_range, len(nodes), tiles.grain):
        for shared, apart, first in grad_inputs:
            shared[first : first + len(apart)] += apart
        into.weight.add_(grad_weight, alpha=gain)
        into.bias.add_(grad_bias, alpha=gain)


def sum_paths(scores: ArcScores, lattice: Lattice, moves: Moves) -> tuple[Tensor, Arcs]:
    arcs = Arcs.zeros(scores)
    host = lattice.host
    totals = np.empty(len(host.frames), np.float32)
    given, wanted = ((_flat(x.blank), _flat(x.label)) for x in (scores, arcs))

    def sum_range(start: int, stop: int) -> None:
        """Of the utterances whose middle node is in the range."""
        first, last = np.searchsorted((host.starts + host.stops) // 2, (start, stop))
        part = (x[first:last] for x in (*host[:4], totals))
        if moves.durations:
            arrays = (*given, _by_duration(scores)), (*wanted, _by_duration(arcs))
            paths.sum_jumps(*part, np.array(moves.durations), *arrays)
        else:
            paths.sum_paths(*part, moves.one_per_frame, *given, *wanted)

    map_ranges(sum_range, lattice.size, _THREAD_NODES)
    return torch.from_numpy(totals), arcs


def score_logits(logits: Tensor, labels: Tensor, blank: int, addresses: Tensor) -> NodeScores:
    scores = NodeScores.unscored(logits.shape[:3].numel(), logits)
    lookup = _lookup_for(logits, labels, blank)
    flat_scores = _score_arrays(scores)
    indices = addresses.numpy()
    values = _matrix(logits)

    def score_range(start: int, stop: int) -> None:
        part = indices[start:stop]
        kernels.score(lookup, part, part, values, part, flat_scores)

    map_ranges(score_range, len(indices), _THREAD_FLOATS // values.shape[1])
    return scores


def logits_gradient(logits: Tensor, labels: Tensor, blank: int, norm: Tensor, arcs: Arcs) -> Tensor:
    lookup = _lookup_for(logits, labels, blank)
    weights = _weight_arrays(arcs, norm)
    indices = np.flatnonzero(arcs.have_weight().numpy())
    values = _matrix(logits)
    gradient = np.zeros(values.shape, np.float32)  # unlike torch's, pages stay untouched until used

    def differentiate_range(start: int, stop: int) -> None:
        part = indices[start:stop]
        kernels.differentiate(lookup, part, part, values, part, weights, gradient, part)

    map_ranges(differentiate_range, len(indices), _THREAD_FLOATS // values.shape[1])
    return torch.from_numpy(gradient.reshape(logits.shape))
