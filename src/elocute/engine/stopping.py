"""Reasons to stop. Each rule is a function of the position and the scores, so none has state."""

from collections.abc import Callable
from typing import NamedTuple

from elocute.engine.config import EarlyStopConfig, TrainConfig
from elocute.engine.position import Position
from elocute.store.objective import Objective

Costs = Callable[[], dict[int, float]]


class Stop(NamedTuple):
    reason: str
    complete: bool  # if not, the same command continues the run
    signal_number: int | None = None  # one that was held back until the run was saved


StopRule = Callable[[], Stop | None]


def limits(config: TrainConfig, at: Position) -> StopRule:
    def check() -> Stop | None:
        if at.step >= at.total_steps:
            return Stop("the last step is done", complete=True)
        if config.max_epochs and at.step >= config.max_epochs * at.steps_per_epoch:
            return Stop(f"epoch {config.max_epochs:,} is done", complete=True)
        steps = at.step - at.job_first_step
        epochs = at.step // at.steps_per_epoch - at.job_first_step // at.steps_per_epoch
        for key, done in (
            ("job_steps", steps),
            ("job_epochs", epochs),
            ("job_seconds", at.job_seconds),
        ):
            limit = getattr(config, key)
            if steps and limit and done >= limit:
                return Stop(f"train.{key} is reached", complete=False)
        return None

    return check


def target(objective: Objective, value: float, costs: Costs) -> StopRule:
    def check() -> Stop | None:
        if any(cost <= objective.cost(value) for cost in costs().values()):
            return Stop(f"{objective.key} has reached its target, {value:g}", complete=True)
        return None

    return check


def early_stop(config: EarlyStopConfig, objective: Objective, costs: Costs) -> StopRule:
    def check() -> Stop | None:
        best_step = None
        best = 0.0
        step = 0
        for step, cost in costs().items():
            if best_step is None or cost + config.tolerance < best:
                best_step = step
                best = cost
        if best_step is not None and step - best_step > config.window and step >= config.min_steps:
            return Stop(f"{objective.key} has not improved since step {best_step:,}", complete=True)
        return None

    return check
