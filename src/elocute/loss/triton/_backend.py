"""The GPU backend: sizes the tiles and launches the Triton kernels, a chunk of nodes at a time."""

import contextlib
import ctypes
import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from triton import cdiv, next_power_of_2

from elocute.loss import _dropout, _portable
from elocute.loss._lattice import Lattice, to_device
from elocute.loss._types import Arcs, ArcScores, Gradients, Joiner, Moves, NodeScores
from elocute.loss.triton import _joiner, _jumps, _lattice

WORKSPACE_BYTES = 512 * 2**20
_ROW_MULTIPLE = 128  # every kernel's BLOCK_M divides this
# Most of a logit's gradient would underflow in float16, so it travels multiplied by this.
_FLOAT16_GAIN = 1024.0


class Tile(NamedTuple):
    m: int
    n: int
    k: int
    warps: int
    stages: int


HOPPER_TILE = Tile(128, 256, 64, 8, 4)
# These two fit in 99 KiB of shared memory, the least that a GPU since Ampere gives a block.
HALF_TILE = Tile(128, 128, 64, 4, 3)
FLOAT_TILE = Tile(64, 64, 32, 4, 3)
BOUND_TILE = Tile(64, 64, 32, 4, 2)
PASS_TILES = {"activate": Tile(16, 128, 0, 4, 1), "collect": Tile(16, 128, 0, 2, 1)}


def _is_hopper(tensor: Tensor) -> bool:
    is_nvidia = tensor.is_cuda and not torch.version.hip
    return is_nvidia and torch.cuda.get_device_capability(tensor.device)[0] == 9


def _launch(kernel: Any, grid: tuple[int, ...], *arguments: Any, **constants: Any) -> None:
    device = arguments[0].device  # a CPU under Triton's interpreter
    with torch.cuda.device(device) if device.type == "cuda" else contextlib.nullcontext():
        kernel[grid](*arguments, **constants)


def _padded(size: int) -> int:
    return max(32, next_power_of_2(size)) if size < 128 else cdiv(size, 128) * 128


def _block(wanted: int, size: int) -> int:
    """The largest power of two, up to `wanted`, that divides `size`."""
    return min(wanted, size & -size)


class _Chunks:
    """One joiner, padded for the kernels, with room for a chunk's activations."""

    def __init__(self, joiner: Joiner, node_count: int, keeps_gradient: bool) -> None:
        self.joiner = joiner
        classes, self.units = joiner.classes, joiner.weight.shape[1]
        self.classes = _padded(classes)
        self.width = _padded(self.units)
        self.weight, self.bias = self._layer(slice(classes), self.classes)
        self.output_layer = self.weight, self.bias, joiner.labels
        self.grid = joiner.grid[1:]
        self.keys = (joiner.seeds, _dropout.unit_keys(self.width, joiner.enc.device))
        threshold = ctypes.c_int32(_dropout.threshold(joiner.dropout)).value  # the same bits
        self.dropout = (threshold, 1 / (1 - joiner.dropout))
        allows_tf32 = torch.backends.cuda.matmul.fp32_precision == "tf32"
        exact = "ieee" if torch.version.hip else "tf32x3"
        self.precision = exact if self.weight.dtype == torch.float32 and not allows_tf32 else None

        columns = 2 * self.width + self.classes if keeps_gradient else self.width
        row_bytes = columns * self.weight.element_size()
        self.size = max(1, WORKSPACE_BYTES // row_bytes // _ROW_MULTIPLE) * _ROW_MULTIPLE
        if self.weight.is_cuda:  # whole waves of blocks, so that no processor idles in the last
            processors = torch.cuda.get_device_properties(self.weight.device).multi_processor_count
            wave = processors * _ROW_MULTIPLE
            self.size = self.size // wave * wave or self.size
        self.size = min(self.size, self.padded_rows(node_count))
        self.hidden = self.weight.new_empty(self.size, self.width)

    def _layer(self, outputs: slice, size: int) -> tuple[Tensor, Tensor]:
        weight, bias = self.joiner.weight[outputs], self.joiner.bias[outputs].float()
        extra = size - len(bias)
        weight = functional.pad(weight, (0, self.width - self.units, 0, extra))
        return weight, functional.pad(bias, (0, extra), value=-torch.inf)

    @functools.cached_property
    def duration_layer(self) -> tuple[Tensor, Tensor]:
        """So narrow a layer is left to cuBLAS, which wants whole groups of 8 outputs."""
        return self._layer(slice(self.joiner.classes, None), cdiv(self.joiner.duration_rows, 8) * 8)

    def duration_logits(self, hidden: Tensor) -> Tensor:
        weight, bias = self.duration_layer
        return _float_product(hidden, weight.T) + bias

    def score_durations(self, hidden: Tensor, nodes: Tensor, into: Tensor) -> None:
        logits = self.duration_logits(hidden[: len(nodes)])
        into.index_copy_(0, nodes, logits.log_softmax(1)[:, : into.shape[1]])

    def add_duration_gradients(
        self, hidden: Tensor, weights: Tensor, grad_hidden: Tensor, into: Gradients
    ) -> None:
        (count, rows), first = weights.shape, self.joiner.classes
        logits = self.duration_logits(hidden[:count])
        weights = functional.pad(weights, (0, logits.shape[1] - rows))
        grad_logits = _portable.differentiate_durations(logits, weights)
        into.bias[first:] += grad_logits.sum(0)[:rows]
        grad_logits = grad_logits.to(hidden.dtype)
        into.weight[first:] += _float_product(grad_logits.T, hidden[:count])[:rows, : self.units]
        grad_hidden[:count].addmm_(grad_logits, self.duration_layer[0])

    @staticmethod
    def padded_rows(count: int) -> int:
        return cdiv(count, _ROW_MULTIPLE) * _ROW_MULTIPLE

    def product_options(self) -> dict[str, Any]:
        half_tile = HOPPER_TILE if _is_hopper(self.weight) else HALF_TILE
        tile = FLOAT_TILE if self.weight.dtype == torch.float32 else half_tile
        return {
            "WIDTH": self.width,
            "CLASSES": self.classes,
            "PRECISION": self.precision,
            "BLOCK_M": tile.m,
            "BLOCK_N": _block(tile.n, self.classes),
            "BLOCK_K": _block(tile.k, self.width),
            "num_warps": tile.warps,
            "num_stages": tile.stages,
        }

    def pass_options(self, name: str) -> dict[str, Any]:
        tile = PASS_TILES[name]
        return {
            "UNITS": self.units,
            "TANH": self.joiner.tanh,
            "DROPOUT": self.joiner.dropout > 0,
            "WIDTH": self.width,
            "BLOCK_M": tile.m,
            "BLOCK_N": _block(tile.n, self.width),
            "num_warps": tile.warps,
        }

    def activate(self, addresses: Tensor) -> Tensor:
        hidden = self.hidden[: self.padded_rows(len(addresses))]
        options = self.pass_options("activate")
        blocks = len(hidden) // options["BLOCK_M"]
        tensors = self.joiner.enc, self.joiner.pred, *self.keys, addresses, hidden
        scalars = len(addresses), *self.grid, *self.dropout
        _launch(_joiner.activate, (blocks,), *tensors, *scalars, **options)
        return hidden

    def split(self, nodes: Tensor, addresses: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        return zip(nodes.split(self.size), addresses.split(self.size), strict=True)


def score_nodes(joiner: Joiner, lattice: Lattice, nodes: Tensor, into: NodeScores) -> None:
    if not len(nodes):
        return
    chunks = _Chunks(joiner, len(nodes), keeps_gradient=False)
    options = chunks.product_options()
    for part, addresses in chunks.split(nodes, lattice.addresses(nodes)):
        hidden = chunks.activate(addresses)
        blocks = cdiv(len(part), options["BLOCK_M"])
        tensors = hidden, *chunks.output_layer, part, addresses, *into.of_tokens
        scalars = len(part), *chunks.grid, joiner.blank
        _launch(_joiner.score, (blocks,), *tensors, *scalars, **options)
        if into.durations is not None:
            chunks.score_durations(hidden, part, into.durations)


def bound_nodes(joiner: Joiner, lattice: Lattice, nodes: Tensor, into: NodeScores) -> None:
    if not len(nodes):
        return
    chunks = _Chunks(joiner, len(nodes) if joiner.duration_rows else 0, keeps_gradient=False)
    addresses = lattice.addresses(nodes)
    if into.durations is not None:
        for part, places in chunks.split(nodes, addresses):
            chunks.score_durations(chunks.activate(places), part, into.durations)
    own_classes = joiner.own_classes()
    edges = functional.pad(torch.searchsorted(nodes, lattice.extents.stops), (1, 0))
    blocks = cdiv(int(lattice.counts.max()), BOUND_TILE.m), len(own_classes)
    tensors = [joiner.enc, joiner.pred, *chunks.keys, *chunks.output_layer]
    tensors += [own_classes, (own_classes >= 0).sum(1), nodes, addresses, edges, *into.of_tokens]
    scalars = *chunks.grid, joiner.blank, *chunks.dropout
    _launch(
        _joiner.bound,
        blocks,
        *tensors,
        *scalars,
        UNITS=chunks.units,
        WIDTH=chunks.width,
        TANH=joiner.tanh,
        DROPOUT=joiner.dropout > 0,
        PRECISION=chunks.precision,
        BLOCK_M=BOUND_TILE.m,
        BLOCK_N=BOUND_TILE.n,
        BLOCK_K=BOUND_TILE.k,
        num_warps=BOUND_TILE.warps,
        num_stages=BOUND_TILE.stages,
    )


def _float_product(left: Tensor, right: Tensor) -> Tensor:
    if left.is_cuda and left.dtype != torch.float32:
        return torch.mm(left, right, out_dtype=torch.float32)
    return left.float() @ right.float()


def backpropagate(
    joiner: Joiner, lattice: Lattice, norm: Tensor, arcs: Arcs, gain: Tensor
) -> Gradients:
    gradients = Gradients.zeros(joiner, lattice)
    has_weight = arcs.have_weight()
    running_counts = has_weight.cumsum(0)
    # The loss's one wait for the device: how many nodes there are, and in which utterances.
    ends = np.array(running_counts[lattice.extents.stops - 1].tolist())
    if not ends[-1]:
        return gradients
    positions = running_counts.mul_(has_weight).sub_(1)  # in the list of nodes; -1 if not in it
    nodes = torch.nonzero_static(has_weight, size=int(ends[-1]))[:, 0]
    chunks = _Chunks(joiner, len(nodes), keeps_gradient=True)
    _, frames, rows = joiner.grid
    classes, units = joiner.classes, chunks.units
    lift = _FLOAT16_GAIN if joiner.enc.dtype == torch.float16 else 1.0
    product = chunks.product_options()
    collect = chunks.pass_options("collect")

    extents = lattice.frames, lattice.extents.heights, lattice.extents.starts
    grad_logits = chunks.weight.new_empty(chunks.size, chunks.classes)
    grad_hidden = torch.empty_like(chunks.hidden)
    grad_bias = norm.new_zeros(chunks.size // product["BLOCK_M"], chunks.classes)

    for index, (part, addresses) in enumerate(chunks.split(nodes, lattice.addresses(nodes))):
        hidden = chunks.activate(addresses)
        blocks = len(hidden) // product["BLOCK_M"]
        tensors = [hidden, *chunks.output_layer, part, addresses]
        tensors += [*arcs.of_tokens, norm, grad_logits, grad_bias]
        scalars = len(part), frames, rows, joiner.blank
        _launch(_joiner.differentiate, (blocks,), *tensors, *scalars, GAIN=lift, **product)
        gradient = grad_logits[: len(hidden)]
        gradients.weight[:classes].add_(_float_product(gradient.T, hidden)[:classes, :units])
        torch.mm(gradient, chunks.weight, out=grad_hidden[: len(hidden)])
        if arcs.durations is not None:
            chunks.add_duration_gradients(
                hidden, arcs.durations[part] * lift, grad_hidden, gradients
            )
        start = index * chunks.size
        first, last = np.searchsorted(ends, (start, start + len(part) - 1), "right").tolist()
        for sums in (gradients.enc, gradients.pred):
            grid = (last + 1 - first) * sums.shape[1], chunks.width // collect["BLOCK_N"]
            tensors = [hidden, grad_hidden, *chunks.keys, positions, *extents, sums]
            sizes = start, len(part), first, frames, rows, *chunks.dropout
            for_enc = sums is gradients.enc
            _launch(_joiner.collect, grid, *tensors, *sizes, FOR_ENC=for_enc, **collect)
    gradients.bias[:classes].copy_(grad_bias.sum(0)[:classes])
    return Gradients(*(x.mul_(gain / lift) for x in gradients))


def sum_paths(scores: ArcScores, lattice: Lattice, moves: Moves) -> tuple[Tensor, Arcs]:
    arcs = Arcs.zeros(scores)
    totals = scores.blank.new_empty(len(lattice.frames))
    alphas = torch.empty_like(scores.blank, dtype=torch.float64)
    lanes = max(32, next_power_of_2(int(lattice.host.lengths.max()) + 1))
    shared = scores.blank, scores.label, *lattice.extents[:4], alphas, *arcs.of_tokens, totals
    options = {"BLOCK": lanes, "num_warps": min(lanes // 32, 16)}
    if count := len(moves.durations):
        durations = to_device(np.array(moves.durations, np.int32), lattice.device)
        tensors = *shared, torch.empty_like(alphas), durations, scores.durations, arcs.durations
        options |= {"COUNT": count, "COLUMNS": next_power_of_2(count)}
        _launch(_jumps.sum_jumps, (len(totals),), *tensors, **options)
    else:
        options["SHEAR"] = 0 if moves.one_per_frame else 1
        _launch(_lattice.sum_paths, (len(totals),), *shared, **options)
    return totals, arcs


def _row_options(classes: int) -> dict[str, int]:
    columns = min(next_power_of_2(classes), 2048)
    return {"CLASSES": classes, "BLOCK_M": min(4096 // columns, 128), "BLOCK_N": columns}


def score_logits(logits: Tensor, labels: Tensor, blank: int, addresses: Tensor) -> NodeScores:
    scores = NodeScores.unscored(logits.shape[:3].numel(), logits)
    options = _row_options(logits.shape[3])
    blocks = cdiv(len(addresses), options["BLOCK_M"])
    tensors = logits, labels, addresses, *scores.of_tokens
    scalars = len(addresses), *logits.shape[1:3], blank
    _launch(_lattice.score_logits, (blocks,), *tensors, *scalars, **options)
    return scores


def logits_gradient(logits: Tensor, labels: Tensor, blank: int, norm: Tensor, arcs: Arcs) -> Tensor:
    gradient = torch.empty_like(logits)
    options = _row_options(logits.shape[3])
    blocks = cdiv(norm.numel(), options["BLOCK_M"])
    tensors = logits, labels, *arcs.of_tokens, norm, gradient
    scalars = norm.numel(), *logits.shape[1:3], blank
    _launch(_lattice.logits_gradient, (blocks,), *tensors, *scalars, **options)
    return gradient
