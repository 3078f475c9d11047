"""What the engine asks of a task."""

from collections.abc import Generator, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple, Protocol, TypeVar

from torch import Tensor, nn

from elocute.parallel.share import Share

Batch = TypeVar("Batch")
WORST_SAMPLES = 20


class Term(NamedTuple):
    """A loss term adds `weight * sum / total`; `total` is the global batch's count."""

    weight: float
    total: float


class Sample(NamedTuple):
    """One evaluated example, for people to look at."""

    name: str
    reference: str
    output: str
    errors: int


class Evaluation(NamedTuple):
    metrics: dict[str, float]
    worst: list[Sample]
    details: Mapping[str, Any] = MappingProxyType({})  # for `eval` and the report, but not the log
    rows: Sequence[Mapping[str, Any]] = ()  # one for each example


class Task(Protocol[Batch]):
    @property
    def model(self) -> nn.Module: ...

    @property
    def steps_per_epoch(self) -> int: ...

    @property
    def metrics(self) -> Mapping[str, bool]:
        """What `validate` reports, the main one first, and whether lower is better."""

    @property
    def work_unit(self) -> str:
        """What `work` counts, as a key of the log: `audio_seconds`."""

    @property
    def can_validate(self) -> bool: ...

    @property
    def fingerprint(self) -> str:
        """Of all its data: a run resumes only on the data that it began with."""

    def batches(self, first_step: int) -> Generator[Batch, None, None]:
        """Global batches without end. Which one a step (from 0) gets depends on nothing else."""

    def hardest_batches(self) -> Sequence[Batch]:
        """Those that need the most memory."""

    def terms(self, batch: Batch) -> dict[str, Term]:
        """Known before the model runs, so that each piece is scaled as the whole batch would be."""

    def split(self, batch: Batch, pieces: int) -> Sequence[Batch]:
        """At most this many non-empty pieces."""

    def loss_sums(self, piece: Batch) -> dict[str, Tensor]: ...

    def names(self, batch: Batch) -> list[str]:
        """Where each example came from."""

    def work(self, batch: Batch) -> float: ...

    def validate(self, model: Any, share: Share) -> Evaluation:
        """Scores `model`, which is the task's own or a copy. Each process does its share."""

    def blocks(self) -> list[nn.Module]:
        """The model's repeated parts: the units of sharding and of recomputation."""
