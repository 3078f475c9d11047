"""The whole config."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

import yaml
from pydantic import Field, model_validator

from elocute.config.engine import (
    TRAINER_JOB,
    CheckpointConfig,
    Decay,
    Name,
    OptimConfig,
    TrainConfig,
)
from elocute.config.parallel import ParallelConfig
from elocute.config.section import Amount, OneOrMore, Section, Size, merge
from elocute.config.task import TaskConfig


class SubtaskConfig(TaskConfig):
    weight: Amount = 1.0
    """How often the task is drawn, relative to the others."""
    final_weight: Amount | None = None
    """The weight that an exponential or sigmoid schedule tends to. If null, `weight`."""
    steps: Size | None = None
    """The length of the task's turn in a sequential schedule."""
    ema_decay: Decay | None = None
    """If given, it must agree with `train.ema_decay`: the run has one average."""
    ema_decay_moving_vars: bool | None = None
    """Likewise."""


class MultitaskConfig(Section):
    share: Annotated[list[Annotated[str, Field(min_length=1)]], OneOrMore] = []
    """Modules that all tasks have in common, such as `encoder`."""
    schedule: Literal["constant", "exponential", "sigmoid", "round_robin", "sequential"] = (
        "constant"
    )
    """How each step's task is chosen."""
    alpha: Amount = 0.0
    """Rate per step at which an exponential or sigmoid schedule moves."""


class Config(TaskConfig):
    optim: OptimConfig = OptimConfig()
    train: TrainConfig = TrainConfig()
    checkpoint: CheckpointConfig = CheckpointConfig()
    parallel: ParallelConfig = ParallelConfig()
    reporting_job: Name = TRAINER_JOB
    """Whose scores are a tuning trial's result: the jobs whose names start with this."""
    tasks: dict[Name, SubtaskConfig] = {}
    """Several tasks by name, each given as its differences from the task sections above."""
    multitask: MultitaskConfig = MultitaskConfig()

    @model_validator(mode="before")
    @classmethod
    def _tasks_inherit(cls, tree: Any) -> Any:
        if not isinstance(tree, Mapping) or not isinstance(tree.get("tasks"), Mapping):
            return tree
        common = {key: tree[key] for key in TaskConfig.model_fields if key in tree}
        tasks = {
            name: merge(common, task) if isinstance(task, Mapping) else task
            for name, task in tree["tasks"].items()
        }
        return {**tree, "tasks": tasks}

    @model_validator(mode="after")
    def _tasks_agree(self) -> Self:
        if len(self.tasks) == 1 or (not self.tasks and self.multitask != MultitaskConfig()):
            raise ValueError("a run with `tasks` or `multitask` needs at least two `tasks`")
        for name, task in self.tasks.items():
            for key in ("ema_decay", "ema_decay_moving_vars"):
                own = getattr(task, key)
                common = getattr(self.train, key)
                if own is not None and max(own, 0) != max(common, 0):
                    raise ValueError(
                        f"tasks.{name}.{key} is {own} but train.{key} is {common}; the run keeps "
                        "one average, so make them equal"
                    )
            if self.multitask.schedule == "sequential" and task.steps is None:
                raise ValueError(f"a sequential schedule needs tasks.{name}.steps")
            if self.multitask.schedule == "sigmoid" and 2 * task.weight < (task.final_weight or 0):
                raise ValueError(f"tasks.{name}.final_weight may be at most twice its weight")
        if self.tasks and not any(task.weight for task in self.tasks.values()):
            raise ValueError("at least one of the tasks needs a weight above 0")
        return self

    def to_yaml(self) -> str:
        return yaml.safe_dump(self.model_dump(mode="json"), sort_keys=False, allow_unicode=True)
