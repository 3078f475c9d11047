"""The loop, and the wiring of its parts."""

import contextlib
import copy
import functools
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch

from elocute.config.trees import unflatten
from elocute.engine import stopping
from elocute.engine.budget import Budget
from elocute.engine.callbacks import Callback, Callbacks, TrainingState
from elocute.engine.config import EngineConfig
from elocute.engine.loggers.base import Logger
from elocute.engine.loggers.local import ConsoleLogger, FileLogger, TensorBoardLogger
from elocute.engine.multitask.task import MultiTask
from elocute.engine.observers import Observer, Stateful, Timing, TrainingLog, Validation
from elocute.engine.outages import Outages
from elocute.engine.position import Position
from elocute.engine.saving import Saver
from elocute.engine.signals import Signals
from elocute.engine.step.memory import fit_in_memory
from elocute.engine.step.model_state import Tensors
from elocute.engine.step.step import TrainStep
from elocute.engine.stopping import Stop, StopRule
from elocute.runtime.errors import DataUnavailable, ElocuteError, memory_advice
from elocute.runtime.machine import reusing_freed_memory
from elocute.runtime.spinning import sharing_cores
from elocute.store.checkpoints import FIRST, FROZEN, Checkpoint
from elocute.store.folder import TRAINER_JOB, RunFolder
from elocute.store.metrics_log import MetricsLog, Record
from elocute.store.objective import Objective
from elocute.task.training import Task

_BAR_EVERY = 5
StepMaker = Callable[[Task[Any], EngineConfig, Position, torch.device], TrainStep[Any]]


class Trainer:
    def __init__(
        self,
        task: Task[Any],
        config: EngineConfig,
        folder: RunFolder,
        device: torch.device,
        *,
        settings: Mapping[str, Any] | None = None,
        callbacks: Sequence[Callback] = (),
        clock: Callable[[], float] = time.monotonic,
        make_step: StepMaker = TrainStep,
        started: float | None = None,
    ) -> None:
        """`settings` are the whole run's, the task's too, for checkpoints and loggers to keep.

        `started` is when the command began, by the `clock`.
        """
        self.task = task
        self.config = config
        self.settings = settings or {}
        self._folder = folder
        total_steps = config.train.total_steps(task.steps_per_epoch)
        self.position = Position(total_steps, task.steps_per_epoch, clock)
        self.train_step = make_step(task, config, self.position, device)
        self._mesh = self.train_step.mesh
        self.objective = Objective.named(config.train.metric, task.metrics, "train.metric")
        self.best_after_step = (config.checkpoint.best_from_epoch - 1) * task.steps_per_epoch
        self._signals = Signals()
        self._outages = Outages(config.train.data_wait_seconds, self._mesh, self._signals)
        self._metrics = MetricsLog(folder.metrics)
        state = TrainingState(task.model, folder.path, self.position)
        self._callbacks = Callbacks(callbacks if self._mesh.is_rank_zero else (), state, device)
        self._loggers, logs = self._build_loggers()
        every = config.train.eval_every
        if every is None:
            every = config.train.eval_epochs * task.steps_per_epoch
        self.validation = Validation(
            self.position,
            every,
            self.train_step,
            self._outages,
            folder,
            self._loggers,
            config.train.blend,
        )
        self.observers: list[Observer] = [self._callbacks, *logs.values(), self.validation]
        self._logs = list(logs.values())
        self.read_intervals = [log.every for log in self._logs]
        if self._callbacks.watches_steps:
            self.read_intervals.append(1)
        self._saver = Saver(
            config.checkpoint,
            self.position,
            folder,
            self._metrics,
            self._ranking,
            self._mesh.writers,
        )
        self._budget = Budget(
            config, self.position, self.train_step, self.validation, self._saver, started or clock()
        )
        self.stop_rules = self._stop_rules()
        self._parts: dict[str, Stateful] = {
            "position": self.position,
            "train_step": self.train_step,
            "validation": self.validation,
            "saver": self._saver,
            "budget": self._budget,
            "callbacks": self._callbacks,
            **logs,
        }
        self._was_complete = False
        self._constants: dict[str, list[str]] = {}  # their files' checksums, once written

    @memory_advice("training", "raise train.gradient_accumulation_steps, or make the model smaller")
    def run(self) -> Stop:
        """Trains until a rule says to stop, and leaves a checkpoint of that step."""
        position = self.position
        if self._mesh.is_rank_zero:
            self._folder.forget_after(position.step)
        stop, _ = self._sync_stop_and_save()
        if stop and self._was_complete:
            return stop
        with self._open_job() as batches:
            if self.validation.is_owed:
                self.validation.run()
                self._save(stop=None)
                stop, _ = self._sync_stop_and_save()
            while not stop:
                start = position.clock()
                batch = next(batches)
                loaded = position.clock()
                report = self.train_step.run(batch)
                timing = Timing(loaded - start, position.clock() - loaded)
                for observer in self.observers:
                    observer.after_step(report, timing)
                has_new_plan = self._budget.after_step(timing)
                wants_save = self._should_save() or has_new_plan or report.has_new_split
                stop, wants_save = self._sync_stop_and_save(wants_save)
                if wants_save and not stop:
                    self._save(stop=None)
            if stop.complete:
                self._flush_logs()
                for observer in self.observers:
                    observer.finish()
            self._save(stop)
        if stop.complete:
            self._budget.report()
        return stop._replace(signal_number=self._signals.received)

    @contextlib.contextmanager
    def _open_job(self) -> Iterator[Iterator[Any]]:
        """Opens all that lasts as long as the loop, and gives the batches."""
        step = self.position.step
        self.task.model.train()
        if isinstance(self.task, MultiTask):
            self.task.history = self.validation.history
        self.train_step.read_intervals = self._mesh.from_rank_zero(self.read_intervals)
        with contextlib.ExitStack() as stack:
            stack.enter_context(self._signals.installed())
            stack.callback(self._saver.close)
            if self.train_step.device.type == "cpu":
                stack.enter_context(reusing_freed_memory())
                stack.enter_context(sharing_cores())
            fit_in_memory(self.train_step, self.train_step.may_split)
            self._budget.begin()
            for logger in self._loggers:
                stack.enter_context(logger.opened(self._folder.path, self.settings, step))
            self._callbacks.call("on_start")
            batches = self._outages.batches(self.train_step.batches, step)
            try:
                yield stack.enter_context(contextlib.closing(batches))
            except DataUnavailable as error:
                if self.position.step > step:
                    self._save(Stop(str(error), complete=False))
                raise ElocuteError(
                    f"{error}. The run has stopped after step {self.position.step:,}, and no step "
                    "is lost. When the data is back, the same command continues it."
                ) from None
            self._callbacks.call("on_end")

    def _build_loggers(self) -> tuple[list[Logger], dict[str, TrainingLog]]:
        """Returns the loggers, and the logs that send them training lines at their intervals."""
        train = self.config.train

        def log(every: int, *loggers: Logger) -> TrainingLog:
            return TrainingLog(self.position, every, self.task.work_unit, loggers)

        if not self._mesh.is_rank_zero:
            return [], {"log": log(train.log_every)}
        console = ConsoleLogger(self.position, self.task.work_unit)
        trackers = [config.build() for config in self.config.loggers.values()]
        loggers = [FileLogger(self._metrics), *trackers, self._callbacks]
        if console.is_live:
            logs = {"log": log(train.log_every, *loggers), "bar": log(_BAR_EVERY, console)}
        else:
            logs = {"log": log(train.log_every, console, *loggers)}
        if train.summary_interval_steps:
            loggers.append(TensorBoardLogger(self._folder.tensorboard))
            logs["summaries"] = log(train.summary_interval_steps, loggers[-1])
        return [console, *loggers], logs

    def _flush_logs(self) -> None:
        unreported = self.train_step.read()
        for log in self._logs:
            log.add_values(unreported)

    def _save(self, stop: Stop | None) -> None:
        """`stop` is given if this is the job's last save."""
        self._flush_logs()
        snapshot = functools.partial(self._snapshot, complete=bool(stop and stop.complete))
        self._saver.save(snapshot, is_last=stop is not None, prune=self._is_healthy())
        if (stop or self._callbacks.awaits_saves) and self._saver.wait():
            self._callbacks.call("on_save", self._folder.checkpoints.path(self.position.step))

    def continue_from(self, groups: dict[str, Tensors], step: int) -> None:
        """Takes up another run's weights, moments and average, as if it had been this one."""
        self.train_step.state.load(groups)
        if self.train_step.state.average:
            self.train_step.state.average.updates = step
        self.position.step = self.position.job_first_step = step

    def scores(self, job: str) -> list[Record]:
        return self.validation.history if job == TRAINER_JOB else self._folder.scores(job)

    def _sync_stop_and_save(self, save: bool = False) -> tuple[Stop | None, bool]:
        """Asks the stop rules. Clocks and signals differ between ranks; any one decides for all."""
        stop = next(filter(None, (rule() for rule in self.stop_rules)), None)
        stops, saves = self._mesh.sum_over_ranks([stop is not None, save])
        if stops:
            stop = next(filter(None, self._mesh.world.gather(stop)))
        return stop, bool(saves)

    def _is_healthy(self) -> bool:
        """If not, the weights may have diverged, and must not push good checkpoints out."""
        return self.train_step.skipped_in_a_row < 2

    def _should_save(self) -> bool:
        requests = self._signals.take_save_request(), self._callbacks.take_save_request()
        if any(requests):
            return True
        history = self.validation.history
        just_validated = bool(history) and history[-1]["step"] == self.position.step
        return self._is_healthy() and self._saver.is_due(just_validated)

    def _ranking(self) -> list[int]:
        scores = self.scores(self.config.reporting_job)
        return self.objective.ranking(scores, self.best_after_step)

    def _stop_rules(self) -> list[StopRule]:
        train = self.config.train
        rules = []
        if train.target is not None:
            costs = self._costs(self.objective, self.config.reporting_job, "train.target")
            rules.append(stopping.target(self.objective, train.target, costs))
        early = train.early_stop
        if early.window:
            name = early.metric or train.metric
            objective = Objective.named(name, self.task.metrics, "train.early_stop.metric")
            costs = self._costs(objective, early.job, "train.early_stop")
            rules.append(stopping.early_stop(early, objective, costs))
        rules.append(stopping.limits(train, self.position))
        return [*rules, self._callbacks.stop_rule, self._signals.stop_rule]

    def _costs(self, objective: Objective, job: str, setting: str) -> stopping.Costs:
        if job == TRAINER_JOB and (not self.task.can_validate or self.config.train.eval_every == 0):
            raise ElocuteError(
                f"{setting} needs validation during training: give data.valid or "
                "data.valid_fraction, and a train.eval_every above 0"
            )
        return lambda: objective.costs(self.scores(job))

    def _snapshot(self, complete: bool) -> Checkpoint:
        state = {
            "complete": complete,
            "data": self.task.fingerprint,
            "config": unflatten(self.settings),
            **{name: part.state_dict() for name, part in self._parts.items()},
        }
        weights = self.train_step.state
        if not self._constants:
            store = self._folder.checkpoints
            self._constants = {
                key: store.write_frozen(tensors, self._mesh.world)
                for key, tensors in weights.constant_tensors()
            }
        return Checkpoint(copy.deepcopy(state | self._constants), weights.tensors())

    def restore(self, checkpoint: Checkpoint) -> None:
        if checkpoint.state["data"] != self.task.fingerprint:
            raise ElocuteError(
                f"the data is not what {self._folder} began with, so the run cannot "
                "continue. Restore the data, or start a new run from this one's weights with "
                "model.init."
            )
        self.train_step.state.load(checkpoint.tensors)
        for name, part in self._parts.items():
            if name in checkpoint.state:  # the bar and the summaries may be new
                part.load_state_dict(checkpoint.state[name])
        self._was_complete = checkpoint.state["complete"]
        self._constants = {x: checkpoint.state[x] for x in (FROZEN, FIRST) if x in checkpoint.state}
