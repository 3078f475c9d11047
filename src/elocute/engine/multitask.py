"""Several tasks as one: each step trains one of them, and they may share modules."""

import contextlib
import itertools
from collections.abc import Generator, Mapping
from typing import Any

import numpy as np
from torch import Tensor, nn

from elocute.config.schema import Config
from elocute.engine.task import Evaluation, Task, Term
from elocute.errors import ElocuteError
from elocute.parallel.share import Share

_BLOCK = 4096  # steps drawn at a time
NamedBatch = tuple[str, Any]


def task_choices(config: Config, block: int) -> np.ndarray:
    """The index of the task that each step of a block trains."""
    tasks = list(config.tasks.values())
    schedule = config.multitask.schedule
    steps = np.arange(block * _BLOCK, (block + 1) * _BLOCK)
    if schedule == "round_robin":
        return steps % len(tasks)
    if schedule == "sequential":
        return np.cumsum([task.steps or 0 for task in tasks[:-1]]).searchsorted(steps, "right")
    first = np.array([task.weight for task in tasks])
    final = np.array([t.weight if t.final_weight is None else t.final_weight for t in tasks])
    decay = np.exp(-np.minimum(config.multitask.alpha * steps, 600))[:, None]
    weights = {
        "constant": np.tile(first, (_BLOCK, 1)),
        "exponential": final + (first - final) * decay,
        "sigmoid": final + (2 * first - final) * decay,
    }[schedule].cumsum(1)
    generator = np.random.default_rng(
        np.random.SeedSequence(config.train.seed, spawn_key=(3, block))
    )
    return (generator.random((_BLOCK, 1)) * weights[:, -1:] >= weights[:, :-1]).sum(1)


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


def combine(results: Mapping[str, Evaluation]) -> Evaluation:
    """Each metric as `task/name`, and under its plain name the mean over the tasks."""
    each = [result.metrics for result in results.values()]
    common = (key for key in each[0] if all(key in own for own in each))
    metrics = {key: sum(own[key] for own in each) / len(each) for key in common}
    for name, result in results.items():
        metrics |= {f"{name}/{key}": value for key, value in result.metrics.items()}
    worst = [sample for result in results.values() for sample in result.worst]
    return Evaluation(metrics, sorted(worst, key=lambda sample: -sample.errors))


class MultiTask:
    """The names of a task's terms get `task/` before them."""

    def __init__(self, tasks: Mapping[str, Task[Any]], config: Config) -> None:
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
            f"{name}/{key}": lower
            for name, task in self._validated.items()
            for key, lower in task.metrics.items()
        }

    def batches(self, first_step: int) -> Generator[NamedBatch, None, None]:
        names = list(self._tasks)
        blocks = (task_choices(self._config, block) for block in itertools.count())
        choices = itertools.chain.from_iterable(block.tolist() for block in blocks)
        past = np.fromiter(choices, np.int64, first_step)
        with contextlib.ExitStack() as stack:
            streams = [
                stack.enter_context(contextlib.closing(task.batches(int((past == index).sum()))))
                for index, task in enumerate(self._tasks.values())
            ]
            for index in choices:
                yield names[index], next(streams[index])

    def hardest_batches(self) -> list[NamedBatch]:
        return [(name, b) for name, task in self._tasks.items() for b in task.hardest_batches()]

    def terms(self, batch: NamedBatch) -> dict[str, Term]:
        name, own = batch
        return {f"{name}/{key}": term for key, term in self._tasks[name].terms(own).items()}

    def split(self, batch: NamedBatch, pieces: int) -> list[NamedBatch]:
        name, own = batch
        return [(name, piece) for piece in self._tasks[name].split(own, pieces)]

    def loss_sums(self, piece: NamedBatch) -> dict[str, Tensor]:
        name, own = piece
        return {f"{name}/{key}": total for key, total in self._tasks[name].loss_sums(own).items()}

    def names(self, batch: NamedBatch) -> list[str]:
        return self._tasks[batch[0]].names(batch[1])

    def work(self, batch: NamedBatch) -> float:
        return self._tasks[batch[0]].work(batch[1])

    def validate(self, model: Any, share: Share) -> Evaluation:
        return combine({n: task.validate(model[n], share) for n, task in self._validated.items()})

    def blocks(self) -> list[nn.Module]:
        return list(
            dict.fromkeys(block for task in self._tasks.values() for block in task.blocks())
        )
