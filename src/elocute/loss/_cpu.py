"""The CPU backend: each thread takes a run of nodes through torch's products and numba's kernels,
a cache-sized tile at a time."""

from collections.abc import Iterator

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from elocute.loss import _dropout
from elocute.loss import _numba_kernels as kernels
from elocute.loss._lattice import weighted_nodes
from elocute.loss._portable import empty_scores, zero_gradients
from elocute.loss._threads import map_ranges
from elocute.loss._types import Arcs, Gradients, Joiner, Scores

_TILE_FLOATS = 3 * 2**18  # hidden vectors and logits together
_MAX_TILE = 1024
_MIN_TILE = 128  # with fewer rows a product waits on reading the weights
_THREAD_FLOATS = 2**16  # the least work that is worth a thread


def _flat(tensor: Tensor) -> ndarray:
    return tensor.numpy().reshape(-1)


def _matrix(tensor: Tensor) -> ndarray:
    return tensor.numpy().reshape(-1, tensor.shape[-1])


def _vocabulary_of(logits: Tensor, labels: Tensor, blank: int) -> kernels.Vocabulary:
    no_bias = np.zeros(logits.shape[3], np.float32)
    return kernels.Vocabulary(no_bias, _flat(labels), blank, logits.shape[1], logits.shape[2])


class _Tiles:
    """One joiner, as the threads see it.

    They get arrays and plain tensors, never the caller's: autograd's and inference mode's rules
    are kept per thread.
    """

    def __init__(self, joiner: Joiner) -> None:
        self.classes, self.width = joiner.weight.shape
        # `.numpy()` would pin the parameters' storage, which FSDP must be able to free.
        self.weight = joiner.weight.detach()
        bias = joiner.bias.detach().clone().numpy()
        self.vocabulary = kernels.Vocabulary(
            bias, _flat(joiner.labels), joiner.blank, *joiner.grid[1:]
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
        self.size = min(max(_TILE_FLOATS // (self.classes + self.width), _MIN_TILE), _MAX_TILE)
        self.grain = _THREAD_FLOATS // (self.classes + self.width)
        self.in_order = np.arange(self.size)

    def cut(self, start: int, stop: int) -> Iterator[tuple[slice, int]]:
        """Even tiles, so that the last is not a sliver."""
        size = -((start - stop) // -((start - stop) // self.size))
        for first in range(start, stop, size):
            yield slice(first, min(first + size, stop)), min(size, stop - first)

    def buffer(self, width: int) -> ndarray:
        return np.empty((self.size, width), np.float32)

    def project(self, hidden: ndarray, logits: ndarray) -> None:
        torch.mm(torch.from_numpy(hidden), self.weight.T, out=torch.from_numpy(logits))


def score_nodes(joiner: Joiner, nodes: Tensor, store: ndarray | None = None) -> Scores:
    """`store` [N, V] receives the logits of the first N nodes, for `backpropagate`."""
    tiles = _Tiles(joiner)
    indices = nodes.numpy()
    scores = empty_scores(joiner.grid, joiner.enc)
    flat_scores = tuple(map(_flat, scores))

    def score_range(start: int, stop: int) -> None:
        hidden = tiles.buffer(tiles.width)
        scratch = tiles.buffer(tiles.classes)
        stored = start if store is None else min(max(len(store), start), stop)
        for first, last, kept in ((start, stored, store), (stored, stop, None)):
            for tile, size in tiles.cut(first, last) if first < last else ():
                logits = scratch[:size] if kept is None else kept[tile]
                kernels.activate(tiles.inputs, indices[tile], hidden)
                tiles.project(hidden[:size], logits)
                kernels.score(tiles.vocabulary, indices[tile], logits, tiles.in_order, flat_scores)

    map_ranges(score_range, len(indices), tiles.grain)
    return scores


def backpropagate(
    joiner: Joiner,
    nodes: Tensor,
    norm: Tensor,
    arcs: Arcs,
    stored: tuple[Tensor, ndarray] | None = None,
    into: Gradients | None = None,
) -> Gradients:
    """`stored` is a set of nodes and their logits. The gradients are added to `into`, if given."""
    tiles = _Tiles(joiner)
    indices = nodes.numpy()
    weights = (_flat(arcs.blank), _flat(arcs.label), _flat(norm))
    _, frames, rows = joiner.grid
    gradients = into or zero_gradients(joiner)

    def run(indices: ndarray, store: ndarray | None, positions: ndarray) -> None:
        def backpropagate_range(start: int, stop: int) -> tuple[int, int, list[ndarray]]:
            # Each thread keeps separate sums, over just the rows that its nodes touch.
            first_enc = indices[start] // rows
            last_enc = indices[stop - 1] // rows
            first_pred = first_enc // frames * rows
            pred_stop = (last_enc // frames + 1) * rows
            by_enc = np.zeros((last_enc + 1 - first_enc, tiles.width), np.float32)
            by_pred = np.zeros((pred_stop - first_pred, tiles.width), np.float32)
            by_weight = torch.zeros_like(tiles.weight)
            by_bias = tiles.weight.new_zeros(tiles.classes)
            hidden = tiles.buffer(tiles.width)
            by_hidden = tiles.buffer(tiles.width)
            by_logits = tiles.buffer(tiles.classes)
            logits = tiles.buffer(tiles.classes) if store is None else store
            for tile, size in tiles.cut(start, stop):
                part = indices[tile]
                kernels.activate(tiles.inputs, part, hidden)
                if store is None:
                    tiles.project(hidden[:size], logits[:size])
                sources = tiles.in_order if store is None else positions[tile]
                kernels.differentiate(
                    tiles.vocabulary, part, logits, sources, weights, by_logits, tiles.in_order
                )
                gradient = torch.from_numpy(by_logits[:size])
                by_bias.add_(gradient.sum(0))
                by_weight.addmm_(gradient.T, torch.from_numpy(hidden[:size]))
                torch.mm(gradient, tiles.weight, out=torch.from_numpy(by_hidden[:size]))
                kernels.scatter(
                    tiles.inputs, part, hidden, by_hidden, by_enc, first_enc, by_pred, first_pred
                )
            return first_enc, first_pred, [by_enc, by_pred, by_weight.numpy(), by_bias.numpy()]

        for first_enc, first_pred, sums in map_ranges(
            backpropagate_range, len(indices), tiles.grain
        ):
            totals = (*map(_matrix, gradients[:3]), _flat(gradients.bias))
            for total, first, part in zip(totals, (first_enc, first_pred, 0, 0), sums, strict=True):
                total[first : first + len(part)] += part

    # The two kinds of node cost differently, so each kind is divided evenly among the threads.
    known = 0
    if stored is not None:
        positions = np.searchsorted(stored[0].numpy(), indices)
        known = int(np.searchsorted(positions, len(stored[0])))
        run(indices[:known], stored[1], positions)
    run(indices[known:], None, tiles.in_order)
    return gradients


def sum_paths(
    blank: Tensor, label: Tensor, frames: Tensor, lengths: Tensor, one_per_frame: bool
) -> tuple[Tensor, Arcs]:
    arcs = Arcs(torch.zeros_like(blank), torch.zeros_like(blank))
    totals = np.empty(len(blank), np.float32)
    blanks, labels, by_blank, by_label = (x.numpy() for x in (blank, label, *arcs))
    sizes = list(zip(frames.tolist(), lengths.tolist(), strict=True))

    def sum_range(start: int, stop: int) -> None:
        for b in range(start, stop):
            totals[b] = kernels.sum_paths(
                blanks[b], labels[b], *sizes[b], one_per_frame, by_blank[b], by_label[b]
            )

    map_ranges(sum_range, len(sizes), 4096 // blanks[0].size)
    return torch.from_numpy(totals), arcs


def score_logits(logits: Tensor, labels: Tensor, blank: int, nodes: Tensor) -> Scores:
    scores = empty_scores(logits.shape[:3], logits)
    vocabulary = _vocabulary_of(logits, labels, blank)
    flat_scores = tuple(map(_flat, scores))
    indices = nodes.numpy()
    values = _matrix(logits)

    def score_range(start: int, stop: int) -> None:
        part = indices[start:stop]
        kernels.score(vocabulary, part, values, part, flat_scores)

    map_ranges(score_range, len(indices), _THREAD_FLOATS // values.shape[1])
    return scores


def logits_gradient(logits: Tensor, labels: Tensor, blank: int, norm: Tensor, arcs: Arcs) -> Tensor:
    vocabulary = _vocabulary_of(logits, labels, blank)
    weights = (_flat(arcs.blank), _flat(arcs.label), _flat(norm))
    indices = weighted_nodes(arcs).numpy()
    values = _matrix(logits)
    gradient = np.zeros(values.shape, np.float32)  # unlike torch's, pages stay untouched until used

    def differentiate_range(start: int, stop: int) -> None:
        part = indices[start:stop]
        kernels.differentiate(vocabulary, part, values, part, weights, gradient, part)

    map_ranges(differentiate_range, len(indices), _THREAD_FLOATS // values.shape[1])
    return torch.from_numpy(gradient.reshape(logits.shape))
