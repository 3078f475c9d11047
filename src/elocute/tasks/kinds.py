"""The tasks, by the name that a config gives them."""

from pathlib import Path
from typing import Any, Protocol

from elocute.config.task import TaskConfig
from elocute.engine.task import Evaluation, Task
from elocute.tasks.asr.task import RecognitionTask
from elocute.tasks.classify.audio import AudioClassificationTask
from elocute.tasks.classify.text import TextClassificationTask
from elocute.tasks.pretrain.task import PretrainingTask
from elocute.tasks.setting import Setting
from elocute.weights.source import Source


class TaskKind(Protocol):
    """A task's class: builds the task, and handles its model outside training."""

    def __call__(self, setting: Setting) -> Task[Any]: ...

    def inherited(self, config: TaskConfig, source: Source) -> dict[str, Any]:
        """The settings that starting from `source` imposes."""

    def blank_model(self, config: TaskConfig, folder: Path) -> Any:
        """With the files in the folder, but without trained weights."""

    def scored_data(self, model: Any, paths: list[Path]) -> Any:
        """The data at `paths` or, without any, the run's validation data."""

    def score(self, model: Any, data: Any) -> Evaluation: ...


def kind_of(config: TaskConfig) -> TaskKind:
    kinds: dict[str, TaskKind] = {
        "asr": RecognitionTask,
        "pretrain": PretrainingTask,
        "words": TextClassificationTask,
        "bert": TextClassificationTask,
        "audio": AudioClassificationTask,
    }
    return kinds[config.kind]
