"""One process's part of some work."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from torch import distributed

from elocute.runtime.errors import ElocuteError

Items = TypeVar("Items", list[Any], np.ndarray)
Result = TypeVar("Result")


@dataclass(frozen=True)
class Shard:
    """Part `index` of `count`."""

    index: int = 0
    """From 0."""
    count: int = 1
    """How many processes share the work."""
    group: Any = None  # the processes that hold the other parts

    def of(self, items: Items) -> Items:
        """This process's items."""
        return items[self.index :: self.count]

    def gather(self, result: Result) -> list[Result]:
        """Every part's result, on every process."""
        results = [result] * self.count
        if self.count > 1:
            distributed.all_gather_object(results, result, self.group)
        return results

    @contextlib.contextmanager
    def together(self) -> Iterator[None]:
        """If the block fails on any process it fails on all, so none is left waiting."""
        failure = None
        try:
            yield
        except (OSError, ElocuteError) as error:
            failure = error
        if first := next(filter(None, self.gather(failure)), None):
            raise first

    def map(self, work: Callable[[list[Any]], list[Result]], items: list[Any]) -> list[Result]:
        """Each process works on its own items, and gets every item's result, in order."""
        with self.together():
            own = work(self.of(items))
        parts = self.gather(own)
        return [parts[index % self.count][index // self.count] for index in range(len(items))]


WHOLE = Shard()
