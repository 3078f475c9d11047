"""What the backends exchange. Per-node arrays are flat, as a `Lattice` lays them out."""

import contextlib
import math
import mmap
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple, Protocol

import torch
from torch import Tensor
from torch.nn import functional

from elocute.loss._lattice import Grid, Lattice

Activation = Literal["relu", "tanh"]
Reduction = Literal["none", "sum", "mean"]
Topology = Literal["standard", "one_per_frame"]


def result_dtype(inputs: Tensor) -> torch.dtype:
    return torch.promote_types(inputs.dtype, torch.float32)


class Joiner(NamedTuple):
    """Everything that decides a node's logits. The float tensors are contiguous."""

    enc: Tensor  # [B, T, H]
    pred: Tensor  # [B, U + 1, H]
    weight: Tensor  # [V + N, H]
    bias: Tensor  # [V + N]
    labels: Tensor  # [B, U + 1] int64: the label that leaves each row; blank where none does
    seeds: Tensor  # [B] int64: each utterance's dropout mask
    blank: int
    tanh: bool
    dropout: float
    duration_rows: int = 0  # N: TDT's last outputs, which have a softmax of their own

    @property
    def classes(self) -> int:
        """V: the tokens, with blank."""
        return len(self.weight) - self.duration_rows

    @property
    def grid(self) -> Grid:
        return self.enc.shape[0], self.enc.shape[1], self.pred.shape[1]

    def lattice(self, frames: Tensor, lengths: Tensor) -> Lattice:
        return Lattice(self.grid, frames, lengths, self.enc.device)

    def select(self, utterances: slice) -> "Joiner":
        return self._replace(
            enc=self.enc[utterances],
            pred=self.pred[utterances],
            labels=self.labels[utterances],
            seeds=self.seeds[utterances],
        )

    def own_classes(self) -> Tensor:
        """[B, U + 1]: blank and each utterance's labels, once each and descending; then -1."""
        ordered = self.labels.sort(1).values
        is_repeat = functional.pad(ordered[:, 1:] == ordered[:, :-1], (1, 0))
        return ordered.masked_fill(is_repeat, -1).sort(1, descending=True).values


class ArcScores(NamedTuple):
    """The part of `NodeScores` that a sum over paths needs."""

    blank: Tensor
    label: Tensor
    durations: Tensor | None = None

    def map(self, function: Callable[[Tensor], Tensor]) -> "ArcScores":
        return ArcScores._make(None if x is None else function(x) for x in self)


class NodeScores(NamedTuple):
    """Three numbers per node, and for TDT one more for each duration."""

    blank: Tensor  # log-probability of blank
    label: Tensor  # log-probability of the next label
    norm: Tensor  # log-sum-exp of the tokens' logits
    durations: Tensor | None = None  # [nodes, N]: their log-probabilities

    @staticmethod
    def unscored(size: int, like: Tensor, duration_rows: int = 0) -> "NodeScores":
        dtype = result_dtype(like)
        blank, label, norm = (like.new_full((size,), -torch.inf, dtype=dtype) for _ in range(3))
        durations = norm.new_zeros(size, duration_rows) if duration_rows else None
        return NodeScores(blank, label, norm, durations)

    @property
    def of_tokens(self) -> tuple[Tensor, Tensor, Tensor]:
        return self.blank, self.label, self.norm

    @property
    def of_arcs(self) -> ArcScores:
        return ArcScores(self.blank, self.label, self.durations)


class Arcs(NamedTuple):
    """A weight for each of a node's two arcs: its occupancy, perhaps scaled.

    TDT has those two for each duration. Their weights are summed by token, and again by duration.
    """

    blank: Tensor
    label: Tensor
    durations: Tensor | None = None  # [nodes, N]

    @staticmethod
    def zeros(scores: ArcScores) -> "Arcs":
        return Arcs(*scores.map(torch.zeros_like))

    @property
    def of_tokens(self) -> tuple[Tensor, Tensor]:
        return self.blank, self.label

    def scaled(self, factors: Tensor) -> "Arcs":
        factors = factors.to(self.blank.dtype)
        durations = None if self.durations is None else self.durations * factors[..., None]
        return Arcs(self.blank * factors, self.label * factors, durations)

    def clear(self, mask: Tensor) -> None:
        self.blank.masked_fill_(mask, 0)
        self.label.masked_fill_(mask, 0)
        if self.durations is not None:
            self.durations.masked_fill_(mask[..., None], 0)

    def have_weight(self) -> Tensor:
        """A mask of the nodes that get a gradient. One of NaN does too, so that it shows."""
        return (self.blank != 0) | (self.label != 0)


class Moves(NamedTuple):
    """Where a node's arcs lead."""

    one_per_frame: bool = False
    durations: Sequence[int] = ()  # TDT's: the frames that an arc may take

    @property
    def labels_take_frames(self) -> bool:
        return min(self.durations) > 0 if self.durations else self.one_per_frame


class Gradients(NamedTuple):
    enc: Tensor
    pred: Tensor
    weight: Tensor
    bias: Tensor

    @staticmethod
    def zeros(joiner: Joiner, lattice: Lattice) -> "Gradients":
        is_ragged = joiner.enc.is_cpu and 4 * lattice.size < math.prod(joiner.grid)
        input_zeros = _lazy_zeros if is_ragged else _zeros
        enc, pred = input_zeros(joiner.enc), input_zeros(joiner.pred)
        return Gradients(enc, pred, _zeros(joiner.weight), _zeros(joiner.bias))


def _zeros(like: Tensor) -> Tensor:
    return torch.zeros_like(like, dtype=result_dtype(like))


def _lazy_zeros(like: Tensor) -> Tensor:
    """Pages that are never written, as the padding's are not, take no time and no memory."""
    dtype = result_dtype(like)
    pages = mmap.mmap(-1, like.numel() * dtype.itemsize, access=mmap.ACCESS_COPY)
    if hasattr(mmap, "MADV_NOHUGEPAGE"):
        with contextlib.suppress(OSError):  # a kernel without huge pages refuses the advice
            pages.madvise(mmap.MADV_NOHUGEPAGE)
    return torch.frombuffer(pages, dtype=dtype).view(like.shape)


class Backend(Protocol):
    """The kernels for one kind of device. Results are float32, or float64 for float64 inputs.

    The gradient of a node's logits is (blank + label) * softmax, less `blank` at the blank's index
    and `label` at the label's, where `blank` and `label` are the weights of its arcs. That of
    the durations' logits is made from their weights in the same way.
    """

    def score_nodes(
        self, joiner: Joiner, lattice: Lattice, nodes: Tensor, into: NodeScores
    ) -> None: ...

    def bound_nodes(
        self, joiner: Joiner, lattice: Lattice, nodes: Tensor, into: NodeScores
    ) -> None:
        """As `score_nodes`, with a softmax over only `own_classes`. That can only raise scores."""

    def sum_paths(self, scores: ArcScores, lattice: Lattice, moves: Moves) -> tuple[Tensor, Arcs]:
        """Each utterance's log-probability and each arc's occupancy (zero if there is no path)."""

    def backpropagate(
        self, joiner: Joiner, lattice: Lattice, norm: Tensor, arcs: Arcs, gain: Tensor
    ) -> Gradients:
        """Through the nodes whose arcs have weight. The result is multiplied by `gain`."""

    def score_logits(
        self, logits: Tensor, labels: Tensor, blank: int, addresses: Tensor
    ) -> NodeScores: ...

    def logits_gradient(
        self, logits: Tensor, labels: Tensor, blank: int, norm: Tensor, arcs: Arcs
    ) -> Tensor: ...
