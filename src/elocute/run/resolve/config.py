"""A whole run's config: the engine's sections, and each task's."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import yaml

from elocute.config.building import Builder
from elocute.config.draft import Author, Draft, Setting
from elocute.config.idle import idle_keys, idle_settings
from elocute.config.keys import Entry, PossibleKey, entries, possible_keys, task_prefix
from elocute.config.released import BEFORE_THE_KEY
from elocute.config.trees import unflatten
from elocute.engine.config import EngineConfig
from elocute.run.resolve.task_configs import (
    ENGINE_KEYS,
    SCHEDULE_KEYS,
    build_task_config,
    first_name,
    prefix_of,
    task_names,
)
from elocute.runtime.messages import log
from elocute.store.folder import Beginnings
from elocute.task.config import TaskConfig

_HEADS_LANGUAGE = re.compile(r"model\.(head|aux_heads\.\w+)\.language$")


def all_possible_keys() -> Iterator[PossibleKey]:
    yield from possible_keys(TaskConfig)
    yield from possible_keys(EngineConfig)


@dataclass(frozen=True)
class Config:
    engine: EngineConfig
    tasks: dict[str | None, TaskConfig]  # a run's only task is under None
    _draft: Draft = field(compare=False, repr=False)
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
        idle = {key for key in idle_keys(every) if not key.endswith(tuple(BEFORE_THE_KEY))}
        kept = {x.key: x.value for x in every if not (x.key in idle and x.is_default)}
        return yaml.safe_dump(unflatten(kept), sort_keys=False, allow_unicode=True)

    def chosen_keys(self) -> set[str]:
        """Those that the user has set."""
        deciding = self._builder.deciding
        users = {key for key, setting in deciding.items() if setting.author is Author.USER}
        return users | {setting.key for setting in self._builder.waiting}

    def removes(self, key: str) -> bool:
        """Whether a section that would hold the key is set to null, for its task or for all."""
        sections = tuple(f"{x.key}." for x in self._draft.settings if x.value is None)
        return key.startswith(sections) or key.removeprefix(task_prefix(key)).startswith(sections)

    def stated_keys(self) -> set[str]:
        """Those that the user or a recipe has set."""
        deciding = self._builder.deciding
        recipes = {key for key, setting in deciding.items() if setting.author is Author.RECIPE}
        return self.chosen_keys() | recipes

    def origin_of(self, key: str) -> str:
        return self._builder.deciding[key].origin

    def settled_keys(self) -> set[str]:
        """Those that fine-tuning must leave alone. A rate of 0 and a null language are open."""
        open_rate = set() if self.engine.optim.lr else {"optim.lr"}
        return self.chosen_keys() - open_rate - self.null_languages()

    def null_languages(self) -> set[str]:
        """The keys by which the user asks for a head's language to be detected."""
        last = self._builder.deciding | {x.key: x for x in self._builder.waiting}
        keys = filter(_HEADS_LANGUAGE.search, self.chosen_keys())
        return {key for key in keys if last[key].value is None}

    def beginnings(self) -> Beginnings:
        """What a run must keep, so that the same command gives this config in any release."""
        deciding = self._builder.deciding
        stated = {key for key, setting in deciding.items() if setting.author is not Author.DEFAULT}
        defaults = {key: value for key, value in self.settings().items() if key not in stated}
        return Beginnings(recipes=self._draft.recipes(), defaults=defaults)

    def warn_of_idle_settings(self) -> None:
        for remark in idle_settings(self._draft.settings, self._builder, self.entries()):
            log.warning("%s", remark)


def _engines_settings(draft: Draft) -> Iterator[Setting]:
    for setting in draft.settings:
        prefix = task_prefix(setting.key)
        if prefix and first_name(setting.key.removeprefix(prefix)) not in SCHEDULE_KEYS:
            # The engine needs to know only that there is such a task.
            yield setting._replace(key=prefix.removesuffix("."), value={})
        elif first_name(setting.key) in (*ENGINE_KEYS, "tasks"):
            yield setting


def _awaits_source(draft: Draft) -> bool:
    """Until `model.init` has been read, the kinds of the model's parts are not known."""
    given = (key.removeprefix(task_prefix(key)) for key, value in draft.values().items() if value)
    return "model.init" in given and not draft.has_learnt


def build_config(draft: Draft) -> Config:
    builder = Builder(lambda: (x.key for x in all_possible_keys()), _awaits_source(draft))
    tasks = {name: build_task_config(draft, name, builder) for name in task_names(draft)}
    engine = builder.build(EngineConfig, list(_engines_settings(draft)))
    return Config(engine, tasks, draft, builder)


def stored_config(tree: dict[str, Any], origin: str) -> Config:
    """From what rank 0 has sent, or from a checkpoint of this release or an earlier one."""
    draft = Draft()
    draft.update(tree, origin, author=Author.SETTLED)
    return build_config(draft.as_stored())
