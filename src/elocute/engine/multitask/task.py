"""Several tasks as one: each step trains one of them, and they may share modules."""

import contextlib
from collections.abc import Generator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor, nn

from elocute.engine.config import ADAPTIVE_SCHEDULES, EngineConfig
from elocute.engine.multitask.schedule import choices
from elocute.runtime.errors import ElocuteError
from elocute.runtime.shard import Shard
from elocute.scoring.evaluation import Evaluation, combine
from elocute.store.metrics_log import Record
from elocute.store.objective import Objective
from elocute.task.training import Task, Term


class NamedBatch(NamedTuple):
    task: str
    examples: Any


def _share(models: Mapping[str, nn.Module], path: str) -> None:
    def shapes(name: str) -> dict[str, Any]:
        try:
            module = models[name].get_submodule(path)
        except AttributeError:
            children = ", ".join(dict(models[name].named_children()))
            raise ElocuteError(
                f"multitask.share: {name} has no {path}; it has {children}"
            ) from None
        return {key: value.shape for key, value in module.state_dict().items()}

    owner, *others = models
    for name in others:
        if shapes(name) != shapes(owner):
            raise ElocuteError(
                f"multitask.share: the {path} of {name} is not the size of that of {owner}; "
                "give them the same settings, or do not share it"
            )
        models[name].set_submodule(path, models[owner].get_submodule(path))


class MultiTask(Task[NamedBatch]):
    """The names of a task's terms get `task/` before them."""

    history: Sequence[Record] = ()  # the run's validations, for an adaptive schedule

    def __init__(self, tasks: Mapping[str, Task[Any]], config: EngineConfig) -> None:
        self._tasks = tasks
        self._config = config
        models = {name: task.model for name, task in tasks.items()}
        for path in config.multitask.share:
            _share(models, path)
        try:
            self.model = nn.ModuleDict(models)
        except KeyError as error:
            raise ElocuteError(
                f"tasks: torch reserves one of the names ({error}); rename it"
            ) from None
        first = next(iter(tasks.values()))
        self.steps_per_epoch = sum(task.steps_per_epoch for task in tasks.values())
        self.work_unit = first.work_unit
        self.fingerprint = " ".join(task.fingerprint for task in tasks.values())
        self._validated = {name: task for name, task in tasks.items() if task.can_validate}
        self.can_validate = bool(self._validated)
        common = [key for key in first.metrics if all(key in t.metrics for t in tasks.values())]
        self.metrics = {key: first.metrics[key] for key in common} | {
            f"{name}/{key}": direction
            for name, task in self._validated.items()
            for key, direction in task.metrics.items()
        }
        self._objectives = {}
        if config.multitask.schedule in ADAPTIVE_SCHEDULES:
            is_async = config.parallel.strategy == "parameter_server"
            if len(self._validated) < len(tasks) or config.train.eval_every == 0 or is_async:
                raise ElocuteError(
                    "an adaptive schedule needs every task to be validated during training, and "
                    "no parameter server"
                )
            self._objectives = {
                name: Objective.named(f"{name}/{next(iter(task.metrics))}", self.metrics, "tasks")
                for name, task in tasks.items()
            }

    def batches(self, first_step: int) -> Generator[NamedBatch, None, None]:
        names = list(self._tasks)
        turns = choices(self._config, self._objectives, self.history)
        past = np.fromiter(turns, np.int64, first_step)
        with contextlib.ExitStack() as stack:
            streams = [
                stack.enter_context(contextlib.closing(task.batches(int((past == index).sum()))))
                for index, task in enumerate(self._tasks.values())
            ]
            for index in turns:
                yield NamedBatch(names[index], next(streams[index]))

    def hardest_batches(self) -> list[NamedBatch]:
        return [
            NamedBatch(name, batch)
            for name, task in self._tasks.items()
            for batch in task.hardest_batches()
        ]

    def terms(self, batch: NamedBatch) -> dict[str, Term]:
        name, examples = batch
        return {f"{name}/{key}": term for key, term in self._tasks[name].terms(examples).items()}

    def split(self, batch: NamedBatch, count: int) -> list[NamedBatch]:
        name, examples = batch
        return [NamedBatch(name, part) for part in self._tasks[name].split(examples, count)]

    def loss_sums(self, micro_batch: NamedBatch) -> dict[str, Tensor]:
        name, examples = micro_batch
        return {
            f"{name}/{key}": total for key, total in self._tasks[name].loss_sums(examples).items()
        }

    def names(self, batch: NamedBatch) -> list[str]:
        return self._tasks[batch.task].names(batch.examples)

    def work(self, batch: NamedBatch) -> float:
        return self._tasks[batch.task].work(batch.examples)

    def validate(self, model: Any, shard: Shard) -> Evaluation:
        return combine({n: task.validate(model[n], shard) for n, task in self._validated.items()})

    def constants(self) -> list[nn.Parameter]:
        return [x for task in self._tasks.values() for x in task.constants()]

    def blocks(self) -> list[nn.Module]:
        return list(
            dict.fromkeys(block for task in self._tasks.values() for block in task.blocks())
        )
