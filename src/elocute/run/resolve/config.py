"""A whole run's config: the engine's sections, and each task's."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from elocute.config.building import Builder
from elocute.config.draft import Author, Draft, Setting
from elocute.config.idle import idle_keys, idle_settings
from elocute.config.keys import Entry, PossibleKey, entries, possible_keys, task_prefix
from elocute.config.trees import first_name
from elocute.data.languages import language_code
from elocute.engine.config import EngineConfig
from elocute.run.resolve.task_configs import (
    ENGINE_KEYS,
    SCHEDULE_KEYS,
    build_task_config,
    prefix_of,
    task_names,
)
from elocute.runtime.messages import log
from elocute.store.folder import Beginnings, config_yaml
from elocute.task.config import TaskConfig

_HEADS_LANGUAGE = re.compile(r"model\.(head|aux_heads\.\w+)\.language$")


def all_possible_keys() -> Iterator[PossibleKey]:
    yield from possible_keys(TaskConfig)
    yield from possible_keys(EngineConfig)


@dataclass(frozen=True)
class Config:
    engine: EngineConfig
    tasks: dict[str | None, TaskConfig]  # a run's only task is under None
    draft: Draft = field(compare=False, repr=False)
    _builder: Builder = field(compare=False, repr=False)

    @property
    def task(self) -> TaskConfig:
        """For a run that has only one."""
        return self.tasks[None]

    def entries(self) -> list[Entry]:
        of_tasks = [x for name, task in self.tasks.items() for x in entries(task, prefix_of(name))]
        has_several = None not in self.tasks
        of_engine = entries(self.engine)
        return of_tasks + [x for x in of_engine if has_several or first_name(x.key) != "multitask"]

    def settings(self) -> dict[str, Any]:
        """Each dotted key's value."""
        return {entry.key: entry.value for entry in self.entries()}

    def to_yaml(self) -> str:
        """Leaves out the keys that have no effect and are at their defaults."""
        every = self.entries()
        idle = idle_keys(every)
        return config_yaml({x.key: x.value for x in every if not (x.key in idle and x.is_default)})

    def merged_with(self, settings: Mapping[str, Any]) -> "Config":
        """They overrule the recipe's, and give way to the user's. The kinds are final then."""
        users = self.settled_keys()
        draft = self.draft.copy()
        left_open = {key: value for key, value in settings.items() if key not in users}
        draft.update(left_open, "model.init", author=Author.RUN)
        return _build(draft, awaits_source=False)

    def keys_by(self, *authors: Author) -> set[str]:
        """Those to which one of these has given the value."""
        last = self._builder.deciding | self._builder.waiting
        return {key for key, setting in last.items() if setting.author in authors}

    def users_keys(self, task: str | None = None) -> set[str]:
        """Those that the user has set. A named task's are given without its prefix."""
        prefix = prefix_of(task)
        keys = self.keys_by(Author.USER)
        return {key.removeprefix(prefix) for key in keys if key.startswith(prefix)}

    def settled_keys(self) -> set[str]:
        """The user's, but for those whose values ask the run to find its own."""
        train = self.engine.train
        is_open = {
            "optim.lr": not self.engine.optim.lr,
            "train.seed": train.seed < 0,
            "train.lora.parts": not train.lora.parts,
        }
        for name, task in self.tasks.items():
            codes = map(language_code, getattr(task.data, "languages", ()))
            is_open[f"{prefix_of(name)}data.languages"] = not all(codes)
        return {key for key in self.users_keys() - self.null_languages() if not is_open.get(key)}

    def null_languages(self) -> set[str]:
        """The keys by which the user asks for a head's language to be detected."""
        last = self._builder.deciding | self._builder.waiting
        keys = filter(_HEADS_LANGUAGE.search, self.users_keys())
        return {key for key in keys if last[key].value is None}

    def removes(self, key: str) -> bool:
        """Whether a section that would hold the key is set to null, for its task or for all."""
        sections = tuple(f"{x.key}." for x in self.draft.settings if x.value is None)
        return key.startswith(sections) or key.removeprefix(task_prefix(key)).startswith(sections)

    def origin_of(self, key: str) -> str:
        return self._builder.deciding[key].origin

    def beginnings(self) -> Beginnings:
        """What a run must keep, so that the same command gives this config in any release."""
        stated = self.keys_by(Author.USER, Author.RECIPE, Author.RUN, Author.SETTLED)
        defaults = {key: value for key, value in self.settings().items() if key not in stated}
        return Beginnings(recipes=self.draft.recipes(), defaults=defaults)

    def warn_of_idle_settings(self) -> None:
        for remark in idle_settings(self.draft.settings, self._builder, self.entries()):
            log.warning("%s", remark)


def _engines_settings(draft: Draft) -> Iterator[Setting]:
    for setting in draft.settings:
        prefix = task_prefix(setting.key)
        if prefix and first_name(setting.key.removeprefix(prefix)) not in SCHEDULE_KEYS:
            # The engine needs to know only that there is such a task.
            yield setting._replace(key=prefix.removesuffix("."), value={})
        elif first_name(setting.key) in (*ENGINE_KEYS, "tasks"):
            yield setting


def _build(draft: Draft, awaits_source: bool) -> Config:
    builder = Builder(lambda: (x.key for x in all_possible_keys()), awaits_source)
    tasks = {name: build_task_config(draft, name, builder) for name in task_names(draft)}
    engine = builder.build(EngineConfig, list(_engines_settings(draft)))
    return Config(engine, tasks, draft, builder)


def build_config(draft: Draft) -> Config:
    """Until `model.init` has been read, the kinds of the model's parts may yet change."""
    given = (key.removeprefix(task_prefix(key)) for key, value in draft.values().items() if value)
    return _build(draft, awaits_source="model.init" in given)


def stored_config(tree: dict[str, Any], origin: str) -> Config:
    """From a checkpoint, or from what rank 0 has sent."""
    draft = Draft()
    draft.update(tree, origin, author=Author.SETTLED)
    return _build(draft, awaits_source=False)
