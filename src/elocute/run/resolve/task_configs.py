"""The part of a draft that is about tasks. Inference needs no more than this."""

from elocute.config.building import Builder, members
from elocute.config.draft import Author, Draft, Setting
from elocute.config.trees import first_name
from elocute.task.config import TaskConfig

# The fields of the engine's config, and of its schedule for a task. Inference cannot import those.
ENGINE_KEYS = ("optim", "train", "checkpoint", "parallel", "loggers", "reporting_job", "multitask")
SCHEDULE_KEYS = (
    "weight",
    "final_weight",
    "steps",
    "expected",
    "ema_decay",
    "ema_decay_moving_vars",
)


def prefix_of(task: str | None) -> str:
    """What the keys of a task start with. A run's only task has no name."""
    return f"tasks.{task}." if task else ""


def _named_tasks(draft: Draft) -> dict[str, list[Setting]]:
    return members([x for x in draft.settings if first_name(x.key) == "tasks"], "tasks")


def task_names(draft: Draft) -> list[str | None]:
    return [*_named_tasks(draft)] or [None]


def _settings_of(draft: Draft, task: str | None) -> list[Setting]:
    """Those of the top level, and then the task's own."""
    prefix = prefix_of(task)
    common = [x for x in draft.settings if first_name(x.key) not in (*ENGINE_KEYS, "tasks")]
    settings = [setting._replace(key=prefix + setting.key) for setting in common]
    last_layer = max((setting.layer for setting in common), default=0)
    for setting in _named_tasks(draft)[task] if task else ():
        key = setting.key.removeprefix(prefix)
        if key != setting.key and first_name(key) not in SCHEDULE_KEYS:
            settings.append(setting._replace(layer=last_layer + setting.layer))
    return sorted(settings, key=lambda setting: setting.author is not Author.DEFAULT)


def build_task_config(draft: Draft, task: str | None, builder: Builder | None = None) -> TaskConfig:
    return (builder or Builder()).build(TaskConfig, _settings_of(draft, task), prefix_of(task))
