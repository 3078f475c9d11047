"""Interpolated modified Kneser-Ney (Chen and Goodman, 1998), as KenLM estimates it."""

from array import array
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from elocute.speech.search.ngrams.arpa import NEVER
from elocute.speech.search.ngrams.model import END, SPECIAL_UNITS, START, Ngrams, Order

_FALLBACK_DISCOUNTS = np.array([0, 0.5, 1, 1.5])
_SHORTEST_PRUNED = 3


class _Counted(NamedTuple):
    """The n-grams of one length. A context or a suffix is an index among those one shorter."""

    grams: np.ndarray
    counts: np.ndarray
    contexts: np.ndarray
    suffixes: np.ndarray


def _as_ids(sentences: Iterable[list[str]]) -> tuple[list[str], np.ndarray]:
    ids = {unit: id_ for id_, unit in enumerate(SPECIAL_UNITS)}
    text = array("i")
    for sentence in sentences:
        text.extend([START, *(ids.setdefault(unit, len(ids)) for unit in sentence), END])
    return list(ids), np.asarray(text)


def _count(text: np.ndarray, units: int, order: int) -> Iterator[_Counted]:
    nothing = np.zeros(units, np.int64)
    grams = np.arange(units, dtype=np.int32)[:, None]
    yield _Counted(grams, np.bincount(text, minlength=units), nothing, nothing)
    ending_at = text.astype(np.int64)  # the n-gram that ends at each place, or -1
    for _ in range(1, order):
        positions = 1 + np.flatnonzero((ending_at[:-1] >= 0) & (text[1:] != START))
        if not len(positions):  # no sentence is so long
            return
        keys = ending_at[positions - 1] * units + text[positions]
        distinct, which, counts = np.unique(keys, return_inverse=True, return_counts=True)
        suffixes = np.empty_like(distinct)
        suffixes[which] = ending_at[positions]
        contexts, last = np.divmod(distinct, units)
        grams = np.column_stack([grams[contexts], last.astype(np.int32)])
        yield _Counted(grams, counts, contexts, suffixes)
        ending_at = np.full(len(text), -1)
        ending_at[positions] = which


def _adjusted_counts(counted: _Counted, longer: _Counted | None) -> np.ndarray:
    """Below the highest order, what counts is how many different units come before."""
    counts = counted.counts
    if longer is not None:
        continued = np.bincount(longer.suffixes, minlength=len(counts))
        counts = np.where(counted.grams[:, 0] == START, counts, continued)
    return np.where(counted.grams[:, -1] == START, 0, counts)


def _discounts(counts: np.ndarray) -> np.ndarray:
    """For counts of 0, 1, 2, and more. Too little text, or too few units, gives no estimate."""
    having = np.bincount(counts.clip(max=5), minlength=5)
    if not having[1:4].all():
        return _FALLBACK_DISCOUNTS
    count = np.arange(1, 4)
    rate = having[1] / (having[1] + 2 * having[2])
    discounts = count - (count + 1) * rate * having[2:5] / having[1:4]
    return np.append(0, discounts) if (discounts > 0).all() else _FALLBACK_DISCOUNTS


def estimate(sentences: Iterable[list[str]], order: int, prune: int = 0) -> Ngrams:
    """N-grams of three or more units are left out if they occur `prune` times or fewer."""
    units, text = _as_ids(sentences)
    all_counted = list(_count(text, len(units), order))
    orders: list[Order] = []
    kept = []
    shorter = np.array([1 / (len(units) - 1)])  # uniform, over all but the start
    for counted, longer in zip(all_counted, [*all_counted[1:], None], strict=True):
        is_kept = (counted.counts > prune) | (counted.grams.shape[1] < _SHORTEST_PRUNED)
        counts = _adjusted_counts(counted, longer)
        discounted = np.where(is_kept, counts - _discounts(counts)[counts.clip(max=3)], 0)
        totals = np.bincount(counted.contexts, counts, len(shorter)).clip(min=1)
        left_over = 1 - np.bincount(counted.contexts, discounted, len(shorter)) / totals
        if orders:
            orders[-1].backoffs[:] = np.log10(left_over)
        from_shorter = left_over[counted.contexts] * shorter[counted.suffixes]
        shorter = discounted / totals[counted.contexts] + from_shorter
        orders.append(Order(counted.grams, np.log10(shorter), np.zeros(len(counts))))
        kept.append(is_kept)
    orders[0].log_probs[START] = NEVER
    pruned = (Order._make(x[mask] for x in each) for each, mask in zip(orders, kept, strict=True))
    return Ngrams(units, [each for each in pruned if len(each.grams)])
