"""The one merge of a run's settings: defaults < recipe < source < fine-tuning's choices < the user.

What the user asked for is checked first, so that a mistake does not wait for a download.
"""

import dataclasses
import json
import secrets
from collections.abc import Callable
from typing import Any, NamedTuple

from pydantic_core import to_jsonable_python

from elocute.config.changes import changes
from elocute.config.draft import Author, Draft
from elocute.config.keys import settings_of
from elocute.config.marks import HABIT
from elocute.config.trees import first_name
from elocute.importers.base import read_source
from elocute.importers.source import BLOCKS, Source
from elocute.run.resolve.config import Config, build_config
from elocute.run.resolve.task_configs import prefix_of
from elocute.runtime.errors import ElocuteError, listing
from elocute.runtime.messages import log
from elocute.store.folder import RunFolder

LARGEST_DRAWN_SEED = 100_000
Settings = dict[str, Any]
Sources = dict[str | None, Source]  # by task


class Resolved(NamedTuple):
    """A new run's config, and the two layers of it that `run.json` keeps for resuming."""

    config: Config
    inherited: Settings  # from `model.init`, and what was drawn
    chosen: Settings  # by fine-tuning


def read_request(draft: Draft, folder: RunFolder) -> Config:
    """What the user asks for. A run that resumes has the recipes and defaults it began with."""
    if folder.exists() and folder.checkpoints.steps():
        began_with = folder.began_with()
        draft = draft.as_begun(began_with.recipes, began_with.defaults)
    return build_config(draft)


def read_sources(request: Config) -> Sources:
    with_progress = request.engine.train.continue_init
    sources = {}
    for name, task in request.tasks.items():
        if task.model.init:
            language = task.source_language
            source = read_source(task.model.init, with_progress, language, settings_of(task))
            form = task.form_of(source)
            sources[name] = dataclasses.replace(form, pinned=source.pinned, license=source.license)
    return sources


def resolve(request: Config, sources: Sources, choose: Callable[[Config], Settings]) -> Resolved:
    """`choose` gives fine-tuning's choices for the model that the sources make of the request."""
    inherited = _inherited(request, sources)
    config = request
    if sources:
        config = request.merged_with(inherited)
        _check_fit(request, config, inherited)
        _name_inherited(request, config)
    chosen = choose(config)
    inherited = {key: value for key, value in inherited.items() if key not in chosen}
    drawn = _drawn(config, chosen, sources)
    if chosen or drawn:
        config = request.merged_with(inherited | drawn | chosen)
    return Resolved(config, inherited | drawn, chosen)


def _inherited(request: Config, sources: Sources) -> Settings:
    inherited: Settings = {}
    for name, source in sources.items():
        task = request.tasks[name]
        settings = task.inherited(source, request.users_keys(name))
        if not source.required.items() <= settings_of(task).items():
            raise ElocuteError(f"model.init: {source.name} needs the recipe {source.recipe}")
        inherited |= {prefix_of(name) + key: value for key, value in settings.items()}
    habits = {entry.key for entry in request.entries() if entry.effect == HABIT}
    depths = {prefix_of(name) + BLOCKS for name, x in sources.items() if x.useful_blocks}
    overruled = habits & request.keys_by(Author.USER, Author.RECIPE)
    overruled |= depths & request.users_keys()
    return {key: value for key, value in inherited.items() if key not in overruled}


def _check_fit(request: Config, config: Config, inherited: Settings) -> None:
    contested = request.users_keys() & inherited.keys()
    lines = []
    for entry in config.entries():
        if entry.key not in contested or entry.effect == HABIT:
            continue
        theirs = to_jsonable_python(inherited[entry.key])
        if entry.value != theirs:
            values = f"{json.dumps(entry.value)}, and theirs {json.dumps(theirs)}"
            lines.append(f"{config.origin_of(entry.key)}: {entry.key} is {values}")
    if lines:
        raise ElocuteError(
            f"the weights of model.init do not fit these settings; leave them out:{listing(lines)}"
        )


def _name_inherited(request: Config, config: Config) -> None:
    """Those that overrule the recipe. Nobody asked for the defaults."""
    asked = request.keys_by(Author.USER, Author.RECIPE) & config.settings().keys()
    lines = [str(x) for x in changes(request.entries(), config.entries()) if x.key in asked]
    if lines:
        log.info("model.init decides these settings:%s", listing(lines, most=30))


def _drawn(config: Config, chosen: Settings, sources: Sources) -> Settings:
    """For the keys whose values ask the run to find its own."""
    drawn: Settings = {}
    train = config.engine.train
    if not chosen.get("optim.lr", config.engine.optim.lr):
        rate = config.task.suitable_learning_rate() if None in config.tasks else None
        if not rate:
            raise ElocuteError("optim.lr is 0, which only a classifier can replace; give a rate")
        drawn["optim.lr"] = rate
        log.info("The peak learning rate is %.2g, which suits this model.", rate)
    if train.seed < 0:
        drawn["train.seed"] = secrets.randbelow(LARGEST_DRAWN_SEED + 1)
        log.info("The seed is drawn: %d.", drawn["train.seed"])
    has_parts = chosen.get("train.lora.parts", train.lora.parts)
    if chosen.get("train.lora.rank", train.lora.rank) and not has_parts:
        parts = {
            f"{task}.{first_name(name)}" if task else first_name(name)
            for task, source in sources.items()
            for name in source.weights
        }
        drawn["train.lora.parts"] = sorted(parts)
    return drawn
