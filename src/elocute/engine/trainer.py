"""The loop, and the wiring of its parts."""

import contextlib
import time
from collections.abc import Callable
from typing import Any

import torch

from elocute.config.engine import TRAINER_JOB
from elocute.config.schema import Config
from elocute.engine import stopping
from elocute.engine.checkpoints import Checkpoint
from elocute.engine.learner import Learner, Tensors
from elocute.engine.memory import fit_in_memory
from elocute.engine.metrics_log import Record
from elocute.engine.objective import Objective
from elocute.engine.observers import Observer, Stateful, Timing, TrainingLog, Validation
from elocute.engine.position import Position
from elocute.engine.run_folder import RunFolder
from elocute.engine.saving import Saver
from elocute.engine.sinks import ConsoleSink, FileSink, Sink, TensorBoardSink
from elocute.engine.stopping import Stop, StopRule
from elocute.engine.task import Task
from elocute.errors import ElocuteError

_BAR_EVERY = 5
LearnerMaker = Callable[[Task[Any], Config, Position, torch.device], Learner[Any]]


class Trainer:
    def __init__(
        self,
        task: Task[Any],
        config: Config,
        folder: RunFolder,
        device: torch.device,
        resume_from: Checkpoint | None = None,
        clock: Callable[[], float] = time.monotonic,
        make_learner: LearnerMaker = Learner,
    ) -> None:
        self._task = task
        self.config = config
        self._folder = folder
        train = config.train
        total_steps = train.total_steps(task.steps_per_epoch)
        self.position = at = Position(total_steps, task.steps_per_epoch, clock)
        self.learner = make_learner(task, config, at, device)
        self._team = team = self.learner.team
        self.objective = Objective.named(train.metric, task.metrics, "train.metric")
        self.best_after_step = (config.checkpoint.best_from_epoch - 1) * task.steps_per_epoch
        self._signals = stopping.Signals()
        self._console = ConsoleSink(at, task.work_unit, may_draw=team.is_leader)
        self._tensorboard = (
            TensorBoardSink(folder.tensorboard)
            if train.summary_interval_steps and team.is_leader
            else None
        )

        sinks: list[Sink] = [FileSink(folder.metrics), self._console] if team.is_leader else []
        # A bar has a quicker beat of its own.
        line_sinks = [x for x in sinks if x is not self._console or not self._console.is_live]
        logs = {"log": TrainingLog(at, train.log_every, task.work_unit, line_sinks)}
        if self._console.is_live:
            logs["bar"] = TrainingLog(at, _BAR_EVERY, task.work_unit, [self._console])
        if self._tensorboard:
            every = train.summary_interval_steps
            logs["summaries"] = TrainingLog(at, every, task.work_unit, [self._tensorboard])
            sinks.append(self._tensorboard)
        every = (
            train.eval_epochs * task.steps_per_epoch
            if train.eval_every is None
            else train.eval_every
        )
        self.validation = Validation(at, every, self.learner, folder, sinks)
        self.observers: list[Observer] = [*logs.values(), self.validation]
        self._saver = Saver(config.checkpoint, at, folder, self._ranking, team.everyone)
        self.stop_rules = self._stop_rules()

        self._parts: dict[str, Stateful] = {
            "position": at,
            "learner": self.learner,
            "validation": self.validation,
            "saver": self._saver,
            **logs,
        }
        self._was_complete = False
        if resume_from:
            self._restore(resume_from)

    def run(self) -> Stop:
        """Trains until a rule says to stop, and leaves a checkpoint of that step."""
        at = self.position
        if self._team.is_leader:
            self._folder.forget_after(at.step)
        stop, _ = self._agreed(self._should_stop(), False)
        if stop and self._was_complete:
            return stop
        self._task.model.train()
        with contextlib.ExitStack() as stack:
            stack.enter_context(self._signals.installed())
            if self._tensorboard:
                stack.enter_context(self._tensorboard.opened(at.step))
            fit_in_memory(self.learner, may_split=self.config.train.micro_batches == "auto")
            stack.enter_context(self._console)
            batches = stack.enter_context(contextlib.closing(self.learner.batches(at.step)))

            while not stop:
                start = at.clock()
                batch = next(batches)
                loaded = at.clock()
                report = self.learner.step(batch)
                timing = Timing(start, loaded, at.clock())
                for observer in self.observers:
                    observer.after_step(report, timing)
                stop, is_due = self._agreed(self._should_stop(), self._should_save())
                if is_due and not stop:
                    self._saver.save(self._snapshot, is_last=False, prune=self._is_healthy())

            if stop.complete:
                for observer in self.observers:
                    observer.finish()
            self._saver.save(
                lambda: self._snapshot(stop.complete), is_last=True, prune=self._is_healthy()
            )
        return stop._replace(signal_number=self._signals.received)

    def continue_from(self, groups: dict[str, Tensors], step: int) -> None:
        """Takes up another run's weights, moments and average, as if it had been this one."""
        self.learner.state.load(groups)
        if self.learner.state.average:
            self.learner.state.average.updates = step
        self.position.step = self.position.job_first_step = step

    def scores(self, job: str) -> list[Record]:
        return self.validation.history if job == TRAINER_JOB else self._folder.scores(job)

    def _should_stop(self) -> Stop | None:
        return next(filter(None, (rule() for rule in self.stop_rules)), None)

    def _agreed(self, stop: Stop | None, save: bool) -> tuple[Stop | None, bool]:
        """Clocks and signals differ between the processes; any one of them decides for all."""
        stops, saves = self._team.total([stop is not None, save])
        return next(filter(None, self._team.everyone.gather(stop))) if stops else None, bool(saves)

    def _is_healthy(self) -> bool:
        """If not, the weights may have diverged, and must not push good checkpoints out."""
        return self.learner.skipped_in_a_row < 2

    def _should_save(self) -> bool:
        if self._signals.take_save_request():
            return True
        history = self.validation.history
        return self._is_healthy() and self._saver.is_due(
            bool(history) and history[-1]["step"] == self.position.step
        )

    def _ranking(self) -> list[int]:
        scores = self.scores(self.config.reporting_job)
        return self.objective.ranking(scores, self.best_after_step)

    def _stop_rules(self) -> list[StopRule]:
        train = self.config.train
        rules = []
        if train.target is not None:
            costs = self._costs(self.objective, self.config.reporting_job, "train.target")
            rules.append(stopping.target(self.objective, train.target, costs))
        if (early := train.early_stop).window:
            name = early.metric or train.metric
            objective = Objective.named(name, self._task.metrics, "train.early_stop.metric")
            costs = self._costs(objective, early.job, "train.early_stop")
            rules.append(stopping.early_stop(early, objective, costs))
        return [*rules, stopping.limits(train, self.position), self._signals.stop_rule]

    def _costs(self, objective: Objective, job: str, setting: str) -> stopping.Costs:
        if job == TRAINER_JOB and (
            not self._task.can_validate or self.config.train.eval_every == 0
        ):
            raise ElocuteError(
                f"{setting} needs validation during training: give data.valid or "
                "data.valid_share, and a train.eval_every above 0"
            )
        return lambda: objective.costs(self.scores(job))

    def _snapshot(self, complete: bool = False) -> Checkpoint:
        state = {
            "complete": complete,
            "data": self._task.fingerprint,
            "config": self.config.model_dump(mode="json"),
            **{name: part.state_dict() for name, part in self._parts.items()},
        }
        return Checkpoint(state, self.learner.state.tensors())

    def _restore(self, checkpoint: Checkpoint) -> None:
        if checkpoint.state["data"] != self._task.fingerprint:
            raise ElocuteError(
                f"the data is not what {self._folder} began with, so the run cannot "
                "continue. Restore the data, or start a new run from this one's weights with "
                "model.init."
            )
        self.learner.state.load(checkpoint.tensors)
        for name, part in self._parts.items():
            if name in checkpoint.state:  # the bar and the summaries may be new
                part.load_state_dict(checkpoint.state[name])
        self._was_complete = checkpoint.state["complete"]
