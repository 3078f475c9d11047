"""A user's own code, called as a run goes on."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import nn

from elocute.engine.loggers.base import Logger
from elocute.engine.observers import Timing
from elocute.engine.position import Position
from elocute.engine.step.step import StepReport
from elocute.engine.stopping import Stop
from elocute.runtime.devices import preserve_random_state
from elocute.runtime.errors import ElocuteError
from elocute.scoring.evaluation import Sample
from elocute.store.metrics_log import Record


class TrainingState:
    """What a callback sees of the run, and how it steers it."""

    def __init__(self, model: nn.Module, folder: Path, position: Position) -> None:
        self.model = model
        """The model that is being trained. Under FSDP, its weights are this process's shards."""
        self.folder = folder
        """The run's folder."""
        self._position = position
        self._stop: Stop | None = None
        self._wants_save = False

    @property
    def step(self) -> int:
        """Steps done."""
        return self._position.step

    @property
    def total_steps(self) -> int:
        """The step at which the schedule ends."""
        return self._position.total_steps

    @property
    def epoch(self) -> int:
        """The epoch, from 1, that the last step belonged to."""
        return self._position.epoch

    def stop(self) -> None:
        """Saves and returns after this step. The same call to `train` would continue the run.

        From `on_start` or `on_save`, it takes effect after the next step.
        """
        self._stop = Stop("a callback asked to stop", complete=False)

    def save(self) -> None:
        """Saves a checkpoint of this step, or from `on_start` or `on_save` of the next one."""
        self._wants_save = True


class Callback:
    """Subclass it, override what you need, and pass it to `elocute.train`. It runs on rank 0.

    After a kill, the steps since the last checkpoint are taken again, and so are reported again.
    """

    def on_start(self, state: TrainingState) -> None:
        """Before the first step of each job, whether it begins the run or resumes it."""

    def on_step(self, state: TrainingState, values: Mapping[str, float]) -> None:
        """After each step, with its `loss`, its terms and `grad_norm`; none if it was skipped.

        Overriding this makes the host wait for a GPU at every step.
        """

    def on_log(self, state: TrainingState, record: Mapping[str, Any]) -> None:
        """With each training line of `metrics.jsonl`."""

    def on_validation(self, state: TrainingState, record: Mapping[str, Any]) -> None:
        """With each validation line, whose keys are such as `valid_wer`."""

    def on_save(self, state: TrainingState, checkpoint: Path) -> None:
        """Once a checkpoint is whole on disk. Overriding this makes training wait for each one."""

    def on_end(self, state: TrainingState) -> None:
        """After the job's last checkpoint."""

    def state_dict(self) -> dict[str, Any]:
        """What this callback needs back when the run resumes. JSON must be able to hold it."""
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Takes what `state_dict` gave at the checkpoint that the run resumes from."""


class Callbacks(Logger):
    """A run's callbacks, as one of the trainer's observers, loggers and stop rules."""

    def __init__(
        self, callbacks: Sequence[Callback], state: TrainingState, device: torch.device
    ) -> None:
        self._callbacks = callbacks
        self._state = state
        self._device = device
        self.awaits_saves = self._overrides("on_save")
        self.watches_steps = self._overrides("on_step")

    def _overrides(self, hook: str) -> bool:
        methods = (getattr(callback, hook) for callback in self._callbacks)
        return any(getattr(x, "__func__", None) is not getattr(Callback, hook) for x in methods)

    def call(self, hook: str, *arguments: Any) -> None:
        """Hooks may draw random numbers, or put modules in eval mode, without affecting the run."""
        if not self._callbacks:
            return
        with preserve_random_state(self._device):
            for callback in self._callbacks:
                getattr(callback, hook)(self._state, *arguments)
        self._state.model.train()

    def after_step(self, report: StepReport, timing: Timing) -> None:
        self.call("on_step", dict(report.values))

    def finish(self) -> None:
        """`on_end` comes later, after the last save."""

    def training(self, record: Record) -> None:
        self.call("on_log", dict(record))

    def validation(self, record: Record, worst: Sequence[Sample]) -> None:
        self.call("on_validation", dict(record))

    def stop_rule(self) -> Stop | None:
        return self._state._stop

    def take_save_request(self) -> bool:
        wants_save = self._state._wants_save
        self._state._wants_save = False
        return wants_save

    def _by_name(self) -> dict[str, Callback]:
        """By class, so that adding a callback of another class mixes up no states."""
        named: dict[str, Callback] = {}
        for callback in self._callbacks:
            name = type(callback).__name__
            while name in named:
                name += "+"
            named[name] = callback
        return named

    def state_dict(self) -> dict[str, Any]:
        states = {name: callback.state_dict() for name, callback in self._by_name().items()}
        for name, state in states.items():
            try:
                json.dumps(state)
            except (TypeError, ValueError) as error:
                raise ElocuteError(
                    f"the state_dict of the callback {name} cannot be saved ({error}); return "
                    "only what JSON can hold, such as tensor.tolist()"
                ) from None
        return states

    def load_state_dict(self, state: dict[str, Any]) -> None:
        for name, callback in self._by_name().items():
            if name in state:
                callback.load_state_dict(state[name])
