"""`train.minutes`: a run times itself, and takes as many steps as fit.

A short rehearsal gives a rough total, which sizes the warm-up. The plan is made when a tenth of the
run is done, and is revised whenever the run would end too far from its time. Each plan is saved at
once. A job that resumes a planned run keeps that plan, so its weights do not depend on its speed.
"""

import bisect
import contextlib
import itertools
import statistics
from typing import Any

from elocute.config.section import LARGEST
from elocute.engine.config import EngineConfig
from elocute.engine.observers import Timing, Validation
from elocute.engine.position import Position
from elocute.engine.saving import Saver
from elocute.engine.step.step import TrainStep
from elocute.runtime.messages import log

_REHEARSED_BATCHES = 4
_PLANNED_AT = 0.1  # of the rough total
_AIMED_AT = 0.99  # of the time
_LEAVING_SECONDS = 2
# Each revision costs a save, so a plan stands while it is off by less than either of these.
_SLACK_OF_TIME = 0.0075
_SLACK_OF_TIME_LEFT = 0.12
_FEWEST_TIMED_STEPS = 30


class Budget:
    def __init__(
        self,
        config: EngineConfig,
        position: Position,
        train_step: TrainStep[Any],
        validation: Validation,
        saver: Saver,
        started: float,
    ) -> None:
        """`started` is when the command began, by the position's clock."""
        self._config = config
        self._position = position
        self._train_step = train_step
        self._validation = validation
        self._saver = saver
        self._started = started
        self._seconds = 60 * (config.train.minutes or 0)
        self._is_on = bool(config.train.minutes and not config.train.max_steps)
        self._steps: int | None = None
        self._planned_at = 0  # the step of the first plan
        self._next_check: int | None = None  # None if this job keeps the plan that it was given
        self._step_seconds: list[float] = []
        self._earlier_step_seconds = 0.0  # of the jobs before this one

    @property
    def _spent(self) -> float:
        return self._position.clock() - self._started

    @property
    def _in_steps(self) -> float:
        return self._earlier_step_seconds + sum(self._step_seconds)

    def _max_over_ranks(self, *seconds: float) -> list[float]:
        return list(map(max, zip(*self._train_step.mesh.world.gather(seconds), strict=True)))

    def _steps_that_fit(self, pace: float) -> tuple[int, float]:
        """The total, and the number of steps by which the plan may differ from it and stand."""
        at = self._position
        every = self._validation.every
        pace, spent, validating, saving = self._max_over_ranks(
            max(pace, 1e-9), self._spent, self._validation.seconds, self._saver.seconds
        )
        closing = len(self._config.train.blend) * validating + saving
        left = _AIMED_AT * self._seconds - spent - closing - _LEAVING_SECONDS

        def seconds_until(total: int) -> float:
            on_the_way = (total - 1) // every - at.step // every if every else 0
            return (total - at.step) * pace + on_the_way * validating

        epochs = self._config.train.max_epochs
        totals = range(at.step + 1, (epochs * at.steps_per_epoch if epochs else LARGEST) + 1)
        slack = max(_SLACK_OF_TIME * self._seconds, _SLACK_OF_TIME_LEFT * left)
        return at.step + bisect.bisect(totals, left, key=seconds_until), slack / pace

    def _rehearsed_pace(self) -> float:
        """The first batch is not timed, since it waits for the loader to start."""
        times = []
        with contextlib.closing(self._train_step.batches(self._position.step)) as batches:
            for batch in itertools.islice(batches, _REHEARSED_BATCHES):
                self._train_step.rehearse(batch)
                times.append(self._position.clock())
        return (times[-1] - times[0]) / (len(times) - 1)

    def _recent_pace(self) -> float:
        """The fewer steps are left, the more it matters how fast the machine is just now."""
        at = self._position
        count = max((at.total_steps - at.step) // 3, _FEWEST_TIMED_STEPS)
        return statistics.fmean(self._step_seconds[-count:])

    def begin(self) -> None:
        """Gives a run that has no plan yet a rough one."""
        if not self._is_on:
            return
        at = self._position
        if self._steps is None:
            steps, _ = self._steps_that_fit(self._rehearsed_pace())
            self._steps = at.total_steps = max(steps, at.step + 1)
            at.warmup_steps = round(self._config.optim.warmup_fraction * at.total_steps)
            self._planned_at = at.step + max(round(_PLANNED_AT * (steps - at.step)), 1)
        if at.step < self._planned_at:
            self._next_check = self._planned_at

    def _should_time_validation(self) -> bool:
        """An estimate will do for one, but its error would count again for each blend."""
        has_estimate = any(self._max_over_ranks(self._validation.seconds))
        return not has_estimate or len(self._config.train.blend) > 1

    def after_step(self, timing: Timing) -> bool:
        """Returns whether there is a new plan, which should be saved."""
        at = self._position
        if not self._is_on:
            return False
        self._step_seconds.append(timing.data_seconds + timing.compute_seconds)
        if at.step != self._next_check:
            return False
        is_first = at.step == self._planned_at
        if is_first and self._should_time_validation():
            self._validation.run()
        steps, slack = self._steps_that_fit(self._recent_pace())
        is_new = is_first or abs(steps - at.total_steps) > slack
        if is_new:
            self._revise(steps)
        if is_first and self._train_step.mesh.is_rank_zero:
            epochs = f"{steps / at.steps_per_epoch:,.1f}"
            log.info("train.minutes allows about %s steps, or %s epochs.", f"{steps:,}", epochs)
        steps_left = at.total_steps - at.step
        wait = max(min(steps_left // 5, at.total_steps // 20), 1)
        self._next_check = at.step + wait if wait < steps_left else None
        return is_new

    def _revise(self, steps: int) -> None:
        at = self._position
        if steps != at.total_steps:
            at.revisions.append((at.step, at.total_steps))
        self._steps = at.total_steps = steps

    def report(self) -> None:
        """Says where a complete run's time went."""
        if self._is_on and self._train_step.mesh.is_rank_zero:
            minutes = self._spent / 60, self._in_steps / 60
            log.info("The run took %.1f minutes, of which %.1f went on steps.", *minutes)

    def state_dict(self) -> dict[str, Any]:
        return {
            "steps": self._steps,
            "warmup_steps": self._position.warmup_steps,
            "revisions": self._position.revisions,
            "fixed_at": self._planned_at,
            "spent": self._spent if self._steps else 0,
            "in_steps": self._in_steps,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state["steps"] is None:
            return
        at = self._position
        at.warmup_steps = state["warmup_steps"]
        at.revisions = [(step, total) for step, total in state.get("revisions", [])]
        if not self._config.train.max_steps:
            self._steps = at.total_steps = state["steps"]
        self._planned_at = state["fixed_at"]
        self._started -= state["spent"]
        self._earlier_step_seconds = state.get("in_steps", at.seconds - at.job_seconds)
