"""What the backends exchange.

An utterance of T frames and U labels is a lattice of T x (U + 1) nodes. Two arcs leave node (t, u):
blank, to (t + 1, u), and the next label, to (t, u + 1), or to (t + 1, u + 1) when each frame emits
one symbol. A set of nodes is an ascending int64 vector of flat indices into [B, T, U + 1].
"""

from typing import Literal, NamedTuple, Protocol

from torch import Tensor

Activation = Literal["relu", "tanh"]
Reduction = Literal["none", "sum", "mean"]
Topology = Literal["standard", "one_per_frame"]


class Joiner(NamedTuple):
    """Everything that decides a node's logits. The float tensors are contiguous."""

    enc: Tensor  # [B, T, H]
    pred: Tensor  # [B, U + 1, H]
    weight: Tensor  # [V, H]
    bias: Tensor  # [V]
    labels: Tensor  # [B, U + 1] int64: the label that leaves each row; blank where none does
    seeds: Tensor  # [B] int64: each utterance's dropout mask
    blank: int
    tanh: bool
    dropout: float

    @property
    def grid(self) -> tuple[int, int, int]:
        return self.enc.shape[0], self.enc.shape[1], self.pred.shape[1]

    def select(self, utterances: slice) -> "Joiner":
        return self._replace(
            enc=self.enc[utterances],
            pred=self.pred[utterances],
            labels=self.labels[utterances],
            seeds=self.seeds[utterances],
        )


class Scores(NamedTuple):
    """Three numbers per node, each [B, T, U + 1]; -inf at the nodes that were not scored."""

    blank: Tensor  # log-probability of blank
    label: Tensor  # log-probability of the next label
    norm: Tensor  # log-sum-exp of the logits


class Arcs(NamedTuple):
    """A weight for each arc, [B, T, U + 1] twice: its occupancy, perhaps scaled."""

    blank: Tensor
    label: Tensor


class Gradients(NamedTuple):
    enc: Tensor
    pred: Tensor
    weight: Tensor
    bias: Tensor


class Backend(Protocol):
    """The kernels for one kind of device. Results are float32, or float64 for float64 inputs.

    The gradient of a node's logits is (blank + label) * softmax, less `blank` at the blank's index
    and `label` at the label's, where `blank` and `label` are the weights of its arcs.
    """

    def score_nodes(self, joiner: Joiner, nodes: Tensor) -> Scores: ...

    def sum_paths(
        self, blank: Tensor, label: Tensor, frames: Tensor, lengths: Tensor, one_per_frame: bool
    ) -> tuple[Tensor, Arcs]:
        """Each utterance's log-probability and each arc's occupancy (zero if there is no path)."""

    def backpropagate(
        self, joiner: Joiner, nodes: Tensor, norm: Tensor, arcs: Arcs
    ) -> Gradients: ...

    def score_logits(self, logits: Tensor, labels: Tensor, blank: int, nodes: Tensor) -> Scores: ...

    def logits_gradient(
        self, logits: Tensor, labels: Tensor, blank: int, norm: Tensor, arcs: Arcs
    ) -> Tensor: ...
