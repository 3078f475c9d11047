"""Which examples make each step's global batch: a pure function of the seed and the step."""

import itertools
from collections.abc import Iterator

import numpy as np


def batch_ends(seconds: np.ndarray, batch_size: int | None, batch_seconds: float) -> np.ndarray:
    """Where each batch ends, among examples whose lengths descend."""
    if batch_size:
        return np.append(np.arange(batch_size, len(seconds), batch_size), len(seconds))
    ends = [0]
    while ends[-1] < len(seconds):
        fitting = int(batch_seconds / max(float(seconds[ends[-1]]), 0.01))
        ends.append(min(ends[-1] + max(fitting, 1), len(seconds)))
    return np.array(ends[1:])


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
        self._bounds = np.append(
            0, batch_ends(seconds[self._longest_first], batch_size, batch_seconds)
        )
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
            generator = np.random.default_rng(
                np.random.SeedSequence(self._seed, spawn_key=(0, epoch))
            )
            order = self._longest_first.copy()
            for start, stop in itertools.pairwise(self._pools):
                generator.shuffle(order[start:stop])
            for batch in generator.permutation(self.steps_per_epoch)[skipped:]:
                yield epoch, order[self._bounds[batch] : self._bounds[batch + 1]]
            skipped = 0

    def heaviest(self, costs: np.ndarray) -> np.ndarray:
        """The batch of the highest total cost that any epoch could draw."""
        sizes = np.diff(self._bounds)[self._bounds.searchsorted(self._pools[:-1])]
        pools = np.split(self._longest_first, self._pools[1:-1])
        worst = (
            pool[np.argsort(-costs[pool])[:size]] for pool, size in zip(pools, sizes, strict=True)
        )
        return max(worst, key=lambda batch: costs[batch].sum())
