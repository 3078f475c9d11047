"""Cuts a text that is too long for one row into several."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np


class Window(NamedTuple):
    words: range  # that it holds
    owned: range  # those that get their tags from it


def _runs(edges: np.ndarray, room: int, overlap: int) -> Iterator[range]:
    start = end = 0
    while end < len(edges) - 1:
        end = int(edges.searchsorted(edges[start] + room, "right")) - 1
        yield range(start, end)
        # The next one must have room for a new word.
        first_token = max(edges[end] - overlap, edges[min(end + 1, len(edges) - 1)] - room)
        start = max(int(edges.searchsorted(first_token)), start + 1)


def windows(lengths: Sequence[int], room: int, overlap: int) -> list[Window]:
    """`lengths` are the words', in tokens; none is over `room`. An overlap is shared equally."""
    runs = list(_runs(np.cumsum([0, *lengths]), room, overlap))
    borders = [0, *((a.stop + b.start) // 2 for a, b in itertools.pairwise(runs)), len(lengths)]
    return [Window(run, range(*borders[place : place + 2])) for place, run in enumerate(runs)]
