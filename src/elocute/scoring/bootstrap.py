"""The bootstrap behind every interval: error rates of corpora drawn from the one scored."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

LEVEL = 0.05
_RESAMPLES = 10_000
_DRAWS_AT_A_TIME = 2**22
_FEWEST_SPEAKERS = 10  # with fewer, their spread cannot be told from the sample


class Bootstrap(NamedTuple):
    rates: np.ndarray
    unit: Literal["speakers", "examples"]
    units: int

    @classmethod
    def of(cls, counts: np.ndarray, speakers: Sequence[object]) -> "Bootstrap":
        """`counts` is [examples, 2]: errors, and what they are out of.

        One speaker's errors go together, so whole speakers are drawn if enough are known.
        """
        by_speaker = None not in speakers and len(set(speakers)) >= _FEWEST_SPEAKERS
        if by_speaker:
            _, which = np.unique(list(map(str, speakers)), return_inverse=True)
            counts = np.column_stack([np.bincount(which, column) for column in counts.T])
        # Equal rows are interchangeable, so they are drawn as one kind.
        kinds, frequencies = np.unique(counts, axis=0, return_counts=True)
        generator = np.random.default_rng(0)
        rounds = np.array_split(range(_RESAMPLES), 1 + len(kinds) * _RESAMPLES // _DRAWS_AT_A_TIME)
        shares = frequencies / len(counts)
        sums = [generator.multinomial(len(counts), shares, len(x)) @ kinds for x in rounds]
        errors, totals = np.concatenate(sums).T
        unit: Literal["speakers", "examples"] = "speakers" if by_speaker else "examples"
        return cls(errors / np.maximum(totals, 1), unit, len(counts))

    def interval(self) -> tuple[float, float]:
        """The middle 95% of the rates."""
        low, high = np.quantile(self.rates, [LEVEL / 2, 1 - LEVEL / 2]).tolist()
        return low, high

    def p_value(self) -> float:
        """Two-sided, for rates that are differences between two models."""
        rarer = min(np.count_nonzero(self.rates <= 0), np.count_nonzero(self.rates >= 0))
        # Even if all of n units lean one way, that happens by chance once in 2^(n - 1).
        return min(max(2 * (rarer + 1) / (_RESAMPLES + 1), 0.5 ** (self.units - 1)), 1)
