"""Where a batch's nodes lie in the per-node arrays.

An utterance of T frames and U labels is a lattice of T x (U + 1) nodes. Two arcs leave node (t, u):
blank, to (t + 1, u), and the next label, to (t, u + 1), or to (t + 1, u + 1) when each frame emits
one symbol. In TDT, each of the two has a duration d, and leads on to frame t + d. A blank's is at
least 1, and a path ends with one that lands just past the last frame.

Per-node arrays are flat and packed: utterance after utterance and frame after frame, with no
padding. A node is named by its index there, and a set of nodes is an ascending int64 vector. Its
*address* is its index in the padded [B, T, U + 1], which tells its rows of `enc` and `pred`.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

Grid = tuple[int, int, int]


def to_device(values: Tensor | np.ndarray, device: torch.device) -> Tensor:
    """From the host, without waiting for the work that the device has queued."""
    tensor = values if isinstance(values, Tensor) else torch.from_numpy(values)
    if device.type != "cuda" or not tensor.is_cpu:
        return tensor.to(device)
    return tensor.pin_memory().to(device, non_blocking=True)


class Extents(NamedTuple):
    """Five int64 vectors [B], as arrays or as tensors."""

    frames: Any
    lengths: Any
    heights: Any  # nodes from one frame to the next
    starts: Any  # each utterance's first node
    stops: Any


class Band(NamedTuple):
    """A run of rows in each frame."""

    first_rows: Tensor  # [B, T]
    heights: Tensor  # [B], where the lengths are


class Lattice:
    """Made from lengths on the host, so that no size has to be read back from the device."""

    def __init__(
        self, grid: Grid, frames: Tensor, lengths: Tensor, device: torch.device, packed: bool = True
    ) -> None:
        """Unless `packed`, the arrays are the padded grid, and a node is its own address."""
        self.grid = grid
        self.device = device
        spans, heights = frames.numpy(), lengths.numpy() + 1
        if not packed:
            spans, heights = (np.full_like(spans, size) for size in grid[1:])
        self.counts = spans * heights
        stops = self.counts.cumsum()
        extents = np.stack([frames.numpy(), lengths.numpy(), heights, stops - self.counts, stops])
        self.size = int(stops[-1])
        self.host = Extents(*extents)
        self.extents = Extents(*to_device(extents, device))
        self.frames, self.lengths = self.extents[:2]

    def spread(self, values: Tensor) -> Tensor:
        """Gives each node its utterance's value."""
        counts = self.extents.stops - self.extents.starts
        return values.repeat_interleave(counts, output_size=self.size)

    def totals(self, values: Tensor) -> Tensor:
        """Sums each utterance's values."""
        counts = self.extents.stops - self.extents.starts
        if values.device.type == "mps":  # it has no kernel for that
            return torch.stack([part.sum(0) for part in values.split(self.counts.tolist())])
        return torch.segment_reduce(values, "sum", lengths=counts, unsafe=True)

    def coordinates(self, nodes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Each node's utterance, frame and row."""
        b = torch.searchsorted(self.extents.stops, nodes, right=True)
        within, heights = nodes - self.extents.starts[b], self.extents.heights[b]
        return b, within // heights, within % heights

    def addresses(self, nodes: Tensor) -> Tensor:
        b, t, u = self.coordinates(nodes)
        return (b * self.grid[1] + t) * self.grid[2] + u

    def node_frames(self) -> Tensor:
        return self.coordinates(torch.arange(self.size, device=self.device))[1]

    def nodes(self, labels_take_frames: bool = False) -> Tensor:
        """Those that may lie on a path."""
        b, t = self._real_frames()
        frames, lengths = self.host.frames[b], self.host.lengths[b]
        low = np.maximum(lengths - (frames - t), 0) if labels_take_frames else 0
        high = np.minimum(lengths, t) if labels_take_frames else lengths
        first = self.host.starts[b] + t * self.host.heights[b] + low
        return self._runs(to_device(first, self.device), np.maximum(high + 1 - low, 0))

    def nodes_in(self, band: Band) -> Tensor:
        b, t = self._real_frames()
        bottoms = self.host.starts[b] + t * self.host.heights[b]
        bottoms, places = to_device(np.stack([bottoms, b * self.grid[1] + t]), self.device)
        return self._runs(bottoms + band.first_rows.flatten()[places], band.heights.numpy()[b])

    def _real_frames(self) -> tuple[np.ndarray, np.ndarray]:
        frames = self.host.frames
        b = np.repeat(np.arange(len(frames)), frames)
        return b, np.arange(len(b)) - (frames.cumsum() - frames)[b]

    def _runs(self, first: Tensor, counts: np.ndarray) -> Tensor:
        total = int(counts.sum())
        before, repeats = to_device(np.stack([counts.cumsum() - counts, counts]), self.device)
        nodes = (first - before).repeat_interleave(repeats, output_size=total)
        return nodes.add_(torch.arange(total, device=self.device))

    def padded_groups(self) -> Iterator["PaddedGroup"]:
        """Utterances of about one size, for code that needs them side by side."""
        sizes = np.log2(self.host.frames * (self.host.lengths + 1)) // 2
        for size in np.unique(sizes):
            yield PaddedGroup(self, np.flatnonzero(sizes == size))


class PaddedGroup:
    """Some utterances, padded to the largest of them."""

    def __init__(self, lattice: Lattice, members: np.ndarray) -> None:
        self.members = to_device(members, lattice.device)
        extents = Extents(*(x[self.members] for x in lattice.extents))
        self.frames, self.lengths = extents[:2]
        frames, lengths, heights, starts, _ = (x[:, None, None] for x in extents)
        t = torch.arange(lattice.host.frames[members].max(), device=lattice.device)[:, None]
        u = torch.arange(lattice.host.lengths[members].max() + 1, device=lattice.device)
        self._is_real = (t < frames) & (u <= lengths)
        self._nodes = (starts + t * heights + u) * self._is_real

    def padded(self, values: Tensor) -> Tensor:
        """[members, T, U + 1], with anything in the padding."""
        return values[self._nodes]

    def put(self, padded: Tensor, values: Tensor) -> None:
        values[self._nodes[self._is_real]] = padded[self._is_real]
