"""Which examples are held out for validation."""

from collections.abc import Sized
from typing import TypeVar

import numpy as np

from elocute.runtime.errors import ElocuteError

Examples = TypeVar("Examples", bound=Sized)
Item = TypeVar("Item")

_MIN_GROUPS = 10


def held_out(groups: np.ndarray, fraction: float, most: int | None = None) -> np.ndarray:
    """A mask of about `fraction` of the examples: whole speakers or documents, if there are enough.

    The seed plays no part, so that runs on one corpus are validated alike.
    """
    wanted = min(max(round(fraction * len(groups)), 1), len(groups) - 1) if fraction else 0
    wanted = min(wanted, most or wanted)
    generator = np.random.default_rng(0)
    names, counts = np.unique(groups, return_counts=True)
    order = generator.permutation(np.flatnonzero(counts <= 2 * wanted))
    totals = counts[order].cumsum()
    if len(names) >= _MIN_GROUPS and len(order) and totals[-1] > wanted:
        last = min(int(totals.searchsorted(wanted)), len(names) - 2)
        return np.isin(groups, names[order[: last + 1]])
    return generator.permutation(len(groups)) < wanted


def split_ungrouped(
    examples: list[Item], fraction: float, most: int | None = None
) -> tuple[list[Item], list[Item]]:
    """The rest, and about `fraction` held out, of examples with no speakers or documents."""
    return split_grouped(examples, np.zeros(len(examples)), fraction, most)


def split_grouped(
    examples: list[Item], groups: np.ndarray, fraction: float, most: int | None = None
) -> tuple[list[Item], list[Item]]:
    is_valid = held_out(groups, fraction, most)
    train = [examples[index] for index in np.flatnonzero(~is_valid)]
    return train, [examples[index] for index in np.flatnonzero(is_valid)]


def expect_some(held: Examples) -> Examples:
    if not len(held):
        raise ElocuteError("the run had too little data to hold any out; give --data")
    return held
