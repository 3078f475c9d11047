"""A task as it is trained: all that the engine asks of it."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

import torch
from torch import Tensor, nn

from elocute.importers.source import Source
from elocute.runtime.shard import WHOLE, Shard
from elocute.scoring.evaluation import Evaluation, Metrics

Batch = TypeVar("Batch")
Item = TypeVar("Item")


@dataclass(frozen=True)
class Context:
    """Where, and as which process, a task is trained."""

    seed: int
    """Decides the order of the data, and whatever else is drawn for an example."""
    folder: Path
    """For the task's own files, such as its tokenizer."""
    device: torch.device
    """Where the model is."""
    shard: Shard = WHOLE
    """This process's part of each global batch."""
    is_sharded: bool = False  # the model's weights will be divided between processes
    users_keys: frozenset[str] = frozenset()  # those of the task that the user has set
    corpora: tuple[Any, Any] | None = None  # training and validation, if they are open already


class Term(NamedTuple):
    """A loss term adds `weight * sum / total`, where `total` is summed over the global batch."""

    weight: float
    total: float


def split_round_robin(examples: list[Item], count: int) -> list[list[Item]]:
    """`Task.split` for a batch that is a list: the micro-batches take an example each in turn."""
    return [examples[first::count] for first in range(min(count, len(examples)))]


class Task(Generic[Batch]):
    """Data, a loss and metrics for a model. The constructor opens the data. Then come three stages:

    1. `prepare` writes the task's files. It runs once for a run, on one process, with no model.
    2. `setup` lays out the batches for a model that was built from those files.
    3. `initialize` gives a new run's model its first weights.
    """

    model: Any
    """An `nn.Module`, of the task's own class."""
    steps_per_epoch: int
    """Global batches in one pass over the data."""
    metrics: Metrics
    """What `validate` reports, the main one first, each with "min" or "max"."""
    work_unit: str = "examples"
    """What `work` counts, as a key of the log."""
    can_validate: bool
    """Whether there is any validation data."""
    languages: Sequence[str] = ()  # the codes that its training data names, for the model card
    fingerprint: str
    """A digest of all its data. A run resumes only on the data that it began with."""

    def prepare(self, source: Source | None) -> None:
        """Writes what the model is built from, such as a tokenizer. `source` is `model.init`."""

    def setup(self, model: Any) -> None:
        """Takes the model, which is on its device, and sets the attributes above."""
        self.model = model

    def initialize(self, source: Source | None) -> None:
        """Sets the first weights of a new run."""
        if source:
            source.fill(self.model)

    def batches(self, first_step: int) -> Generator[Batch, None, None]:
        """This process's part of each global batch, without end.

        What a step (counted from 0) gets must depend on nothing but the step and the seed.
        """
        raise NotImplementedError

    def hardest_batches(self) -> Sequence[Batch]:
        """Those that need the most memory, and the same ones on every process."""
        raise NotImplementedError

    def terms(self, batch: Batch) -> dict[str, Term]:
        """Known before the model runs, so that a micro-batch is scaled as the whole would be."""
        raise NotImplementedError

    def split(self, batch: Batch, count: int) -> Sequence[Batch]:
        """At most `count` micro-batches, none of them empty."""
        raise NotImplementedError

    def loss_sums(self, micro_batch: Batch) -> dict[str, Tensor]:
        """Each term's loss, summed over the micro-batch."""
        raise NotImplementedError

    def names(self, batch: Batch) -> list[str]:
        """Where each example came from."""
        raise NotImplementedError

    def work(self, batch: Batch) -> float:
        """How much the batch holds, in `work_unit`."""
        return len(self.names(batch))

    def validate(self, model: Any, shard: Shard) -> Evaluation:
        """Scores `model`, which is the task's own or a copy. Each process does its shard."""
        raise NotImplementedError

    def cost(self, scores: Evaluation) -> float:
        """Of what `validate` gave. Of several blends, the run keeps that with the lowest."""
        name, direction = next(iter(self.metrics.items()))
        return scores.metrics[name] if direction == "min" else -scores.metrics[name]

    def blocks(self) -> list[nn.Module]:
        """The model's repeated parts: the units of FSDP and of activation checkpointing."""
        return []

    def constants(self) -> list[nn.Parameter]:
        """Weights that never change, which are stored once and not in each checkpoint."""
        return []

    def tensor_parallel_plan(self, size: int) -> dict[str, str] | None:
        """Which layers of a block are cut by `column` and which by `row`, if any can be."""
        return None
