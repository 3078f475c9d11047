"""Settings that a run learns as it starts, and keeps: the shape of `model.init`, a drawn seed."""

import dataclasses
import json
import secrets
from typing import Any, NamedTuple

from elocute.config.changes import Change, changes
from elocute.config.draft import Draft
from elocute.config.keys import settings_of
from elocute.config.marks import HABIT
from elocute.importers.base import read_source
from elocute.importers.source import Source
from elocute.run.resolve.config import Config, build_config
from elocute.run.resolve.task_configs import first_name, prefix_of
from elocute.runtime.errors import ElocuteError, listing
from elocute.runtime.messages import log
from elocute.task.config import TaskConfig

LARGEST_DRAWN_SEED = 100_000
Sources = dict[str | None, Source]  # by task


class Learnt(NamedTuple):
    inherited: dict[str, Any]  # the shape of `model.init`, and what was drawn
    chosen: dict[str, Any]  # by fine-tuning


def _source_of(task: TaskConfig, name: str, with_progress: bool) -> Source:
    source = read_source(name, with_progress, task.source_language, settings_of(task))
    return dataclasses.replace(task.form_of(source), pinned=source.pinned)


def read_sources(config: Config) -> Sources:
    with_progress = config.engine.train.continue_init
    return {
        name: _source_of(task, task.model.init, with_progress)
        for name, task in config.tasks.items()
        if task.model.init
    }


def _from_source(config: Config, name: str | None, source: Source) -> dict[str, Any]:
    task = config.tasks[name]
    prefix = prefix_of(name)
    chosen = {key.removeprefix(prefix) for key in config.chosen_keys() if key.startswith(prefix)}
    inherited = task.inherited(source, chosen)
    if not source.required.items() <= settings_of(task).items():
        raise ElocuteError(f"model.init: {source.name} needs the recipe {source.recipe}")
    return {prefix + key: value for key, value in inherited.items()}


def _disputes(draft: Draft, inherited: dict[str, Any]) -> list[tuple[str, Change]]:
    chosen = build_config(draft).chosen_keys() & inherited.keys()
    if not chosen:
        return []
    the_rest = {key: value for key, value in inherited.items() if key not in chosen}
    asked = build_config(draft.followed_by(the_rest, "model.init"))
    imposed = build_config(draft.followed_by(inherited, "model.init"))
    disputed = chosen & asked.settings().keys() & imposed.settings().keys()
    differences = changes(asked.entries(), imposed.entries())
    return [(asked.origin_of(x.key), x) for x in differences if x.key in disputed]


def overruled(draft: Draft, inherited: dict[str, Any]) -> list[tuple[str, Change]]:
    """The user's settings that differ from the inherited ones, each with where it was set.

    A corrected default gives way, since the weights may come from a run of release 0.1.
    """
    if not (disputes := _disputes(draft, inherited)):
        return []
    keys = {change.key for _, change in _disputes(draft.uncorrected(), inherited)}
    return [(origin, change) for origin, change in disputes if change.key in keys]


def _refuse_to_overrule(draft: Draft, inherited: dict[str, Any]) -> None:
    if lines := [
        f"{origin}: {change.key} is {json.dumps(change.old)}, and theirs {json.dumps(change.new)}"
        for origin, change in overruled(draft, inherited)
    ]:
        raise ElocuteError(
            f"the weights of model.init do not fit these settings; leave them out:{listing(lines)}"
        )


def settings_to_inherit(draft: Draft, sources: Sources) -> dict[str, Any]:
    asked = build_config(draft)
    inherited: dict[str, Any] = {}
    for name, source in sources.items():
        inherited |= _from_source(asked, name, source)
    imposed = build_config(draft.followed_by(inherited, "model.init"))
    for key in asked.stated_keys() & {x.key for x in imposed.entries() if x.effect == HABIT}:
        inherited.pop(key, None)
    _refuse_to_overrule(draft, inherited)
    config = build_config(draft.followed_by(inherited, "model.init"))
    # Another kind has other keys, and there is no need to list them all.
    kept = config.settings().keys() & asked.settings().keys()
    if differences := [x for x in changes(asked.entries(), config.entries()) if x.key in kept]:
        log.info("model.init decides these settings:%s", listing([*map(str, differences)], most=30))
    return inherited


def settings_to_draw(config: Config, sources: Sources) -> dict[str, Any]:
    """For the keys whose values ask the run to find its own."""
    drawn: dict[str, Any] = {}
    if not config.engine.optim.lr:
        rate = config.task.suitable_learning_rate() if None in config.tasks else None
        if not rate:
            raise ElocuteError("optim.lr is 0, which only a classifier can replace; give a rate")
        drawn["optim.lr"] = rate
        log.info("The peak learning rate is %.2g, which suits this model.", rate)
    if config.engine.train.seed < 0:
        drawn["train.seed"] = secrets.randbelow(LARGEST_DRAWN_SEED + 1)
        log.info("The seed is drawn: %d.", drawn["train.seed"])
    lora = config.engine.train.lora
    if lora.rank and not lora.parts:
        names = ((task, name) for task, source in sources.items() for name in source.weights)
        parts = {".".join(filter(None, [task, first_name(name)])) for task, name in names}
        drawn["train.lora.parts"] = sorted(parts)
    return drawn


def inheriting(draft: Draft, learnt: Learnt) -> Config:
    """What the run chose or drew holds only while the user leaves it open."""
    asked = build_config(draft)
    engine = asked.engine
    users = asked.settled_keys()
    is_open = {
        "train.seed": engine.train.seed < 0,
        "optim.lr": not engine.optim.lr,
        "train.lora.parts": not engine.train.lora.parts,
    }
    chosen = {key: value for key, value in learnt.chosen.items() if key not in users}
    in_force = {key: value for key, value in learnt.inherited.items() if is_open.get(key, True)}
    return build_config(draft.followed_by(chosen | in_force, "model.init"))
