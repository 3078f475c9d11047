"""Which examples make each step's global batch: a pure function of the seed and the step."""

import itertools
import math
from collections.abc import Iterator

import numpy as np

from elocute.data.config import DataConfig
from elocute.runtime.errors import ElocuteError

_PLAIN_BATCH = 32
_PLAIN_INFERENCE_BATCH = 64


def batch_ends(seconds: np.ndarray, batch_size: int | None, batch_seconds: float) -> np.ndarray:
    """Where each batch ends, among examples whose lengths descend."""
    if batch_size:
        return np.append(np.arange(batch_size, len(seconds), batch_size), len(seconds))
    ends = [0]
    while ends[-1] < len(seconds):
        fitting = int(batch_seconds / max(float(seconds[ends[-1]]), 0.01))
        ends.append(min(ends[-1] + max(fitting, 1), len(seconds)))
    return np.array(ends[1:])


def _generator(seed: int, epoch: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(0, epoch)))


class BucketSampler:
    """Batches of similar length, every example once an epoch.

    The batches' sizes are laid out once, over the examples sorted by length. An epoch then shuffles
    the examples within pools of neighbouring batches, and shuffles the batches. So all epochs have
    the same number of steps, and resuming needs no state but the step.
    """

    def __init__(
        self,
        seconds: np.ndarray,
        batch_size: int | None,
        batch_seconds: float,
        buckets: int,
        seed: int,
    ) -> None:
        self._seed = seed
        self._longest_first = np.argsort(-seconds, kind="stable")
        ends = batch_ends(seconds[self._longest_first], batch_size, batch_seconds)
        self._bounds = np.append(0, ends)
        self.steps_per_epoch = len(self._bounds) - 1
        buckets = min(buckets, self.steps_per_epoch)
        cuts = np.arange(buckets + 1) * self.steps_per_epoch // buckets
        if not batch_size:  # an example may move only to a batch of its own size
            cuts = np.union1d(cuts, np.flatnonzero(np.diff(self._bounds, 2)) + 1)
        self._pools = self._bounds[cuts]

    def batches(self, first_step: int) -> Iterator[tuple[int, np.ndarray]]:
        """The epoch and the example indices of every batch from `first_step` (from 0) on."""
        first_epoch, skipped = divmod(first_step, self.steps_per_epoch)
        for epoch in itertools.count(first_epoch):
            order, turns = self._epoch(_generator(self._seed, epoch))
            for batch in turns[skipped:]:
                yield epoch, order[self._bounds[batch] : self._bounds[batch + 1]]
            skipped = 0

    def _epoch(self, generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """The examples as they fill the batches, and the order of the batches."""
        order = self._longest_first.copy()
        for start, stop in itertools.pairwise(self._pools):
            generator.shuffle(order[start:stop])
        return order, generator.permutation(self.steps_per_epoch)

    def heaviest(self, costs: np.ndarray) -> np.ndarray:
        """The batch of the highest total cost that any epoch could draw."""
        sizes = np.diff(self._bounds)[self._bounds.searchsorted(self._pools[:-1])]
        pools = np.split(self._longest_first, self._pools[1:-1])
        worst = (
            pool[np.argsort(-costs[pool])[:size]] for pool, size in zip(pools, sizes, strict=True)
        )
        return max(worst, key=lambda batch: costs[batch].sum())


class ChunkSampler:
    """The MLPerf reference's order: chunks of similar length, shuffled, and joined into batches.

    All batches are full, so each epoch leaves out a few examples at random.
    """

    def __init__(
        self, lengths: np.ndarray, batch_size: int, chunk_size: int, buckets: int, seed: int
    ) -> None:
        if len(lengths) < batch_size:
            raise ElocuteError(
                f"there are {len(lengths):,} training examples, fewer than one batch of "
                f"{batch_size:,}; lower the batch size"
            )
        self._buckets = np.array_split(np.argsort(lengths, kind="stable"), buckets)
        self._batch_size = batch_size
        self._chunk_size = chunk_size
        self._seed = seed
        self.steps_per_epoch = len(lengths) // batch_size

    def batches(self, first_step: int) -> Iterator[tuple[int, np.ndarray]]:
        first_epoch, skipped = divmod(first_step, self.steps_per_epoch)
        for epoch in itertools.count(first_epoch):
            generator = _generator(self._seed, epoch)
            order = np.concatenate([generator.permutation(bucket) for bucket in self._buckets])
            kept = generator.permutation(len(order)) < self.steps_per_epoch * self._batch_size
            chunks = generator.permutation(order[kept].reshape(-1, self._chunk_size))
            yield from ((epoch, batch) for batch in chunks.reshape(-1, self._batch_size)[skipped:])
            skipped = 0

    def heaviest(self, costs: np.ndarray) -> np.ndarray:
        return np.argsort(-costs)[: self._batch_size]


class OrderedSampler:
    """The same batches in every epoch."""

    def __init__(self, count: int, batch_size: int, whole_only: bool) -> None:
        smallest_batch = batch_size if whole_only else 1
        self._starts = np.arange(0, max(count - smallest_batch + 1, 1), batch_size)
        self._count = count
        self._batch_size = batch_size
        self.steps_per_epoch = len(self._starts)

    def _batch(self, start: int) -> np.ndarray:
        return np.arange(start, min(start + self._batch_size, self._count))

    def batches(self, first_step: int) -> Iterator[tuple[int, np.ndarray]]:
        for step in itertools.count(first_step):
            epoch, place = divmod(step, self.steps_per_epoch)
            yield epoch, self._batch(self._starts[place])

    def heaviest(self, costs: np.ndarray) -> np.ndarray:
        return self._batch(self._starts[np.add.reduceat(costs, self._starts).argmax()])


Sampler = BucketSampler | ChunkSampler | OrderedSampler


def hardest_shares(sampler: Sampler, costs: np.ndarray, processes: int) -> list[list[int]]:
    """The worst share that one process could get of two batches: the costliest one, and the one
    with the costliest example.

    Each is listed with its costliest example first.
    """
    costliest = int(costs.argmax())
    batches = [sampler.heaviest(costs)]
    if costs[batches[0]].max() < costs[costliest]:
        favoured = costs.astype(np.float64)
        favoured[costliest] += favoured.sum()
        batches.append(sampler.heaviest(favoured))
    ranked = (batch[np.argsort(-costs[batch], kind="stable")] for batch in batches)
    return [batch[: math.ceil(len(batch) / processes)].tolist() for batch in ranked]


def build_sampler(
    config: DataConfig, lengths: np.ndarray, seed: int, buckets: int, batch_seconds: float
) -> Sampler:
    if not config.shuffle:
        if not config.batch_size:
            raise ElocuteError("data.shuffle=false needs data.batch_size")
        return OrderedSampler(len(lengths), config.batch_size, bool(config.chunk_size))
    if config.chunk_size and config.batch_size:
        return ChunkSampler(lengths, config.batch_size, config.chunk_size, buckets, seed)
    return BucketSampler(lengths, config.batch_size, batch_seconds, buckets, seed)


def plain_sampler(config: DataConfig, lengths: np.ndarray, seed: int) -> Sampler:
    """For examples that are not padded, which gain nothing from buckets."""
    sized = config.model_copy(update={"batch_size": config.batch_size or _PLAIN_BATCH})
    return build_sampler(sized, lengths, seed, buckets=1, batch_seconds=0)


def plain_batches(count: int, batch_size: int | None) -> list[np.ndarray]:
    """Indices in their order, for inference."""
    size = batch_size or _PLAIN_INFERENCE_BATCH
    return [np.arange(start, min(start + size, count)) for start in range(0, count, size)]


def inference_batches(
    seconds: np.ndarray, batch_size: int | None, batch_seconds: float
) -> list[np.ndarray]:
    """Indices, grouped by length."""
    order = np.argsort(-seconds, kind="stable")
    ends = batch_ends(seconds[order], batch_size, batch_seconds)
    return np.split(order, ends)[:-1] if len(order) else []
