"""A task's config, which is also all that the commands ask of a task."""

from collections.abc import Callable, Container, Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator
from torch import nn

from elocute.config.components import TASKS, TRAINING_TASKS
from elocute.config.marks import COMMON, FIXED, FREE, MAYBE_PATH, SHAPE, START
from elocute.config.section import Component, Fraction, Name, Section, nested
from elocute.data.config import DataConfig
from elocute.importers.source import Source
from elocute.io.paths import expand_home
from elocute.runtime.errors import ElocuteError
from elocute.scoring.evaluation import Evaluation
from elocute.task.graph import Graph
from elocute.task.loss_terms import LossTermConfig
from elocute.task.training import Context, Task

Scorer = Callable[[], Evaluation]


def _absolute_if_local(name: str) -> str:
    return str(path.resolve()) if (path := expand_home(name)).exists() else name


ModelName = Annotated[str, AfterValidator(_absolute_if_local)]


class ModelConfig(Section):
    """The keys under `model`. Unless a field is marked otherwise, it shapes the weights."""

    default_effect = SHAPE

    init: Annotated[ModelName | None, START, MAYBE_PATH, COMMON] = None
    """A run, another program's checkpoint or a hub name: gives the shape and the first weights."""


class DropoutModelConfig(ModelConfig):
    dropout: Annotated[Fraction, FREE, COMMON] = 0.1
    """Wherever no other rate is set. 0 turns off every dropout."""


class TaskConfig(Component):
    """Register a subclass to add a task. `SimpleTaskConfig` is the short way to write one."""

    registry = TASKS
    kind_key = "task"

    task: Annotated[str, FIXED] = "asr"
    """What is trained."""
    data: DataConfig = nested()
    model: ModelConfig = nested()

    def build_model(self, folder: Path) -> nn.Module:
        """The model, from this config and the files in `folder`, without trained weights."""
        raise NotImplementedError

    def build_task(self, context: Context) -> Task[Any]:
        """Opens the training data. Inference never calls this."""
        if self.task not in TRAINING_TASKS.built_in_names():
            raise NotImplementedError
        return TRAINING_TASKS.get(self.task)(self, context)

    def scorer(self, model: Any, paths: list[Path]) -> Scorer:
        """Reads the data at `paths`, or without any the validation data.

        The function that is returned scores whatever weights the model has when it is called.
        """
        raise NotImplementedError

    def inherited(self, source: Source, chosen: Container[str]) -> dict[str, Any]:
        """The settings that starting from `source` imposes. Those that do not apply are dropped.

        `chosen` holds the keys that the user has set.
        """
        return source.settings

    def chooses_settings(self, has_source: bool) -> bool:
        """Whether a new run chooses what the user has left open, as the recipe `finetune` does."""
        return False

    def form_of(self, source: Source) -> Source:
        """The form of `source` that this task starts from, if it has several."""
        return source

    @property
    def source_language(self) -> str | None:
        """The language to load, from a source that has separate weights for each."""
        return None

    def suitable_learning_rate(self) -> float | None:
        """What `optim.lr=0` stands for, if this task can tell."""
        return None

    def meaning_of(self, model: Any, part: str) -> dict[str, Any]:
        """What a top-level module's weights depend on, by name. Tasks that share it must agree."""
        return {}

    def check_borrowed(self, model: Any, run: Path, names: Sequence[str], prefix: str) -> None:
        """Raises if the tensors `names`, taken from `run`, would mean something else here.

        The user knows them with `prefix` before them.
        """

    def graphs(self, model: Any) -> list[Graph]:
        """The functions of the model that an ONNX export holds."""
        raise ElocuteError(f"the task {self.task} has no graphs to export")

    def fixed_graph(self, model: Any, seconds: float | None) -> tuple[Graph, int]:
        """For a runtime with fixed shapes: a graph that gives `scores`, and its input's length."""
        raise ElocuteError(
            "LiteRT's shapes are fixed, which suits only classifiers; use --format onnx"
        )

    def write_companions(self, model: Any, folder: Path) -> dict[str, Any]:
        """Writes what an export needs beside its graphs. Returns what `export.json` should say."""
        return {"task": self.task}


class ExtensibleTaskConfig(TaskConfig):
    loss_terms: dict[Name, LossTermConfig] = {}
    """Extra [loss terms](extending.md#a-loss-term), by their registered names."""
