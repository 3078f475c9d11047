"""A metric with a direction, and what it makes of a history of scores."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from elocute.runtime.errors import ElocuteError
from elocute.scoring.evaluation import Metrics
from elocute.store.metrics_log import Record


class Objective(NamedTuple):
    key: str  # as the logs spell it: valid_wer
    lower_is_better: bool

    @classmethod
    def named(cls, name: str | None, metrics: Metrics, setting: str) -> "Objective":
        name = next(iter(metrics)) if name is None else name.removeprefix("valid_")
        if name not in metrics:
            raise ElocuteError(f"{setting} is {name!r}, but this task reports {', '.join(metrics)}")
        return cls(f"valid_{name}", metrics[name] == "min")

    def cost(self, value: float | None) -> float:
        """Lower is better; a score that is no number is the worst."""
        if value is None or math.isnan(value):
            return math.inf
        return value if self.lower_is_better else -value

    def costs(self, records: Iterable[Record]) -> dict[int, float]:
        """By ascending step. Where a step was scored twice, the first counts."""
        costs: dict[int, float] = {}
        for record in records:
            if self.key in record:
                costs.setdefault(record["step"], self.cost(record[self.key]))
        return dict(sorted(costs.items()))

    def ranking(self, records: Iterable[Record], after_step: int = 0) -> list[int]:
        """Steps, the best first. Of two equals the later wins, having trained for longer."""
        costs = {step: cost for step, cost in self.costs(records).items() if step > after_step}
        return sorted(costs, key=lambda step: (costs[step], -step))
