"""`train.minutes`: a run times its first steps, and then fixes how many it will take.

The warm-up's length comes from a short rehearsal. The total is fixed when a tenth of the run is
done, and is stored at once, so from there on the run resumes like any other.
"""

import contextlib
import itertools
from typing import Any

from elocute.engine.config import EngineConfig
from elocute.engine.observers import Timing, Validation
from elocute.engine.position import Position
from elocute.engine.step.step import TrainStep
from elocute.runtime.messages import log

_REHEARSED_BATCHES = 4
_TIMED_SHARE = 0.1
_AIMED_AT = 0.98  # of the time that is left, since steps vary
_LEAVING_SECONDS = 2


class Budget:
    def __init__(
        self, config: EngineConfig, position: Position, train_step: TrainStep[Any], started: float
    ) -> None:
        """`started` is when the command began, by the position's clock."""
        self._config = config
        self._position = position
        self._train_step = train_step
        self._started = started
        self._seconds = 60 * (config.train.minutes or 0)
        self._is_on = bool(config.train.minutes and not config.train.max_steps)
        self._steps: int | None = None
        self._fixed_at = 0  # the step
        self._step_seconds: list[float] = []

    def _max_over_ranks(self, seconds: float) -> float:
        return max(self._train_step.mesh.world.gather(seconds))

    def _steps_that_fit(self, pace: float, reserved: float = 0.0) -> int:
        at = self._position
        spent = self._max_over_ranks(at.clock() - self._started)
        left = _AIMED_AT * (self._seconds - spent - reserved - _LEAVING_SECONDS)
        steps = at.step + max(int(left / max(self._max_over_ranks(pace), 1e-9)), 0)
        most_epochs = self._config.train.max_epochs
        return min(steps, most_epochs * at.steps_per_epoch) if most_epochs else steps

    def begin(self) -> None:
        """Gives a run that has no plan yet a rough one."""
        if not self._is_on or self._steps is not None:
            return
        at = self._position
        times = []
        with contextlib.closing(self._train_step.batches(at.step)) as batches:
            for batch in itertools.islice(batches, _REHEARSED_BATCHES):
                self._train_step.rehearse(batch)
                times.append(at.clock())
        steps = max(self._steps_that_fit((times[-1] - times[0]) / (len(times) - 1)), at.step + 1)
        self._plan(steps, round(self._config.optim.warmup_fraction * steps))
        self._fixed_at = at.step + max(round(_TIMED_SHARE * (steps - at.step)), 1)

    def _plan(self, steps: int, warmup_steps: int | None) -> None:
        self._steps = self._position.total_steps = steps
        self._position.warmup_steps = warmup_steps

    def after_step(self, timing: Timing, validation: Validation) -> bool:
        """Returns whether the total has just been fixed, and so should be saved."""
        at = self._position
        if not self._is_on or at.step > self._fixed_at:
            return False
        self._step_seconds.append(timing.data_seconds + timing.compute_seconds)
        if at.step < self._fixed_at:
            return False
        validation.finish()  # to learn how long one takes
        validating = self._max_over_ranks(validation.seconds)
        pace = sum(self._step_seconds) / len(self._step_seconds)
        pace += validating / validation.every if validation.every else 0
        self._plan(self._steps_that_fit(pace, reserved=validating), at.warmup_steps)
        if self._train_step.mesh.is_rank_zero:
            epochs = at.total_steps / at.steps_per_epoch
            log.info(
                "train.minutes allows %s steps, or %.2g epochs.", f"{at.total_steps:,}", epochs
            )
        return True

    def state_dict(self) -> dict[str, Any]:
        return {
            "steps": self._steps,
            "warmup_steps": self._position.warmup_steps,
            "fixed_at": self._fixed_at,
            "spent": self._position.clock() - self._started if self._steps else 0,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        if state["steps"] is None:
            return
        self._position.warmup_steps = state["warmup_steps"]
        if not self._config.train.max_steps:
            self._plan(state["steps"], state["warmup_steps"])
        self._fixed_at = state["fixed_at"]
        self._started -= state["spent"]
