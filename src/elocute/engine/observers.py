"""Periodic work that watches the run without changing it: logging and validation."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from elocute.engine.loggers.base import Logger
from elocute.engine.outages import Outages
from elocute.engine.position import Position
from elocute.engine.step.blend import Blend
from elocute.engine.step.step import StepReport, TrainStep, Values
from elocute.runtime.errors import DataUnavailable, is_out_of_memory
from elocute.runtime.messages import log
from elocute.scoring.evaluation import Evaluation, logged_scores
from elocute.store.folder import RunFolder
from elocute.store.metrics_log import Record


class Stateful(Protocol):
    def state_dict(self) -> dict[str, Any]: ...

    def load_state_dict(self, state: dict[str, Any]) -> None: ...


class Timing(NamedTuple):
    """How long one step has waited for its batch, and computed."""

    data_seconds: float
    compute_seconds: float


class Observer(Protocol):
    def after_step(self, report: StepReport, timing: Timing) -> None: ...

    def finish(self) -> None:
        """Called when the run is complete, but not when a job leaves it unfinished."""


class TrainingLog:
    """Every so many steps, reports the means over those steps."""

    def __init__(
        self, position: Position, every: int, unit: str, loggers: Sequence[Logger]
    ) -> None:
        self._position = position
        self.every = every
        self._unit = unit
        self._loggers = loggers
        self._means: dict[str, list[float]] = {}  # sum and count
        self._totals: dict[str, float] = {}
        self._lr = 0.0

    def after_step(self, report: StepReport, timing: Timing) -> None:
        self.add_values(report.read)
        self._add({"work": report.work, **timing._asdict()})
        self._lr = report.lr
        if self._position.at_multiple(self.every):
            self.finish()

    def add_values(self, steps: Sequence[Values]) -> None:
        for values in steps:
            for name, value in values.items():
                total, count = self._means.get(name, (0.0, 0))
                self._means[name] = [total + value, count + 1]
            self._add({"skipped_steps": int(not values)})

    def _add(self, amounts: dict[str, float]) -> None:
        self._totals |= {name: self._totals.get(name, 0) + x for name, x in amounts.items()}

    def finish(self) -> None:
        if not self._totals:
            return
        seconds = self._totals["data_seconds"] + self._totals["compute_seconds"]
        record = {
            "step": self._position.step,
            "epoch": self._position.epoch,
            "loss": math.nan,  # if every step was skipped
            **{name: total / count for name, (total, count) in self._means.items()},
            "lr": self._lr,
            f"{self._unit}_per_second": self._totals.pop("work") / max(seconds, 1e-9),
            **self._totals,
        }
        self._means = {}
        self._totals = {}
        for logger in self._loggers:
            logger.training(record)

    def state_dict(self) -> dict[str, Any]:
        return {"means": self._means, "totals": self._totals, "lr": self._lr}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._means = dict(state["means"])
        self._totals = dict(state["totals"])
        self._lr = state["lr"]


class Validation:
    """Scores the inference weights every so many steps, and at the end."""

    def __init__(
        self,
        position: Position,
        every: int,
        train_step: TrainStep[Any],
        outages: Outages,
        folder: RunFolder,
        loggers: Sequence[Logger],
        blends: Sequence[float] = (),
    ) -> None:
        """If there are several `blends`, the last validation keeps the best."""
        self._blends = blends if len(blends) > 1 else ()
        self._position = position
        self.every = every
        self._train_step = train_step
        self._outages = outages
        self._folder = folder
        self.loggers = list(loggers)
        self.on_start: list[Callable[[], None]] = []
        self.history: list[Record] = []
        self.seconds = 0.0  # that the last one took, or else that one is expected to
        self.is_owed = False  # one was due, but its data was away

    def after_step(self, report: StepReport, timing: Timing) -> None:
        at = self._position
        awaits_choice = self._blends and at.step >= at.total_steps
        if at.at_multiple(self.every) and not awaits_choice:
            self.run()

    def run(self) -> None:
        """Unless this step has been validated."""
        if not self.history or self.history[-1]["step"] != self._position.step:
            self._record(self._train_step.validate)

    def finish(self) -> None:
        if self._blends and self._train_step.state.blend:
            self._record(functools.partial(self._choose_blend, self._train_step.state.blend))
        else:
            self.run()

    def _choose_blend(self, blend: Blend) -> Evaluation:
        results = {}
        for share in self._blends:
            blend.share = share
            results[share] = self._train_step.validate()
        blend.share = min(results, key=lambda share: self._train_step.task.cost(results[share]))
        return results[blend.share]

    def _record(self, validate: Callable[[], Evaluation]) -> None:
        if not self._train_step.task.can_validate:
            return
        step = self._position.step
        mesh = self._train_step.mesh
        for callback in self.on_start:
            callback()
        start = self._position.clock()
        self.is_owed = False
        try:
            result = self._outages.retry(validate)
        except DataUnavailable:
            self.is_owed = True
            raise
        except Exception as error:
            if mesh.devices or not is_out_of_memory(error):
                raise
            log.warning("step %d is not validated: its longest examples do not fit in memory", step)
            return
        self.seconds = self._position.clock() - start
        record: Record = {"step": step, "epoch": self._position.epoch}
        record |= {f"valid_{name}": value for name, value in logged_scores(result).items()}
        if blend := self._train_step.state.blend:
            record["valid_blend"] = blend.share
        if self.history and self.history[-1]["step"] == step:  # under another blend
            self.history.pop()
        self.history.append(record)
        if mesh.is_rank_zero:
            try:
                self._folder.write_samples(step, result.worst, result.details)
            except OSError as error:
                log.warning("%s: %s; training goes on", error.filename, error.strerror)
        for logger in self.loggers:
            logger.validation(record, result.worst)

    def state_dict(self) -> dict[str, Any]:
        return {"history": self.history, "is_owed": self.is_owed}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.history = list(state["history"])
        self.is_owed = state.get("is_owed", False)
