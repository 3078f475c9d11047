"""One process's part of some work."""

from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from torch import distributed

Items = TypeVar("Items", list[Any], np.ndarray)
Result = TypeVar("Result")


@dataclass(frozen=True)
class Share:
    index: int = 0
    count: int = 1
    group: Any = None  # the processes that hold the other parts

    def of(self, items: Items) -> Items:
        return items[self.index :: self.count]

    def gather(self, own: Result) -> list[Result]:
        """Every part's result, on every process."""
        results = [own] * self.count
        if self.count > 1:
            distributed.all_gather_object(results, own, self.group)
        return results


WHOLE = Share()
