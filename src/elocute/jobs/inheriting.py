"""Settings that a run learns as it starts, and keeps: the shape of `model.init`, a drawn seed."""

import secrets
from typing import Any

from elocute.config.changes import changes
from elocute.config.loading import Draft
from elocute.config.schema import Config
from elocute.config.task import TaskConfig
from elocute.errors import ElocuteError, listing
from elocute.messages import log
from elocute.tasks.kinds import kind_of
from elocute.weights.reading import read_source
from elocute.weights.source import Source

LARGEST_DRAWN_SEED = 100_000


def task_configs(config: Config) -> dict[str | None, TaskConfig]:
    return dict(config.tasks.items()) if config.tasks else {None: config}


def read_sources(config: Config) -> dict[str | None, Source]:
    return {
        name: read_source(own.model.init, config.train.continue_init)
        for name, own in task_configs(config).items()
        if own.model.init
    }


def _suitable_rate(config: Config) -> float:
    """A pretrained encoder wants a lower rate, and the lower the wider it is."""
    if config.task != "classify" or config.tasks:
        raise ElocuteError("optim.lr is 0, which only a classifier can replace; give a rate")
    if config.kind == "bert":
        return 0.0128 / config.model.bert.width
    return 1e-3 if config.kind == "words" or config.model.init else 2e-3


def settings_to_inherit(config: Config, sources: dict[str | None, Source]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for name, source in sources.items():
        own = task_configs(config)[name]
        prefix = f"tasks.{name}." if name else ""
        found |= {prefix + key: x for key, x in kind_of(own).inherited(own, source).items()}
    if differences := [str(change) for change in changes(config, inheriting(config, found))]:
        log.info("model.init decides these settings:%s", listing(differences, most=30))
    if not config.optim.lr:
        found["optim.lr"] = _suitable_rate(inheriting(config, found))
        log.info("The peak learning rate is %.2g, which suits this model.", found["optim.lr"])
    if config.train.seed < 0:
        found["train.seed"] = secrets.randbelow(LARGEST_DRAWN_SEED + 1)
        log.info("The seed is drawn: %d.", found["train.seed"])
    return found


def inheriting(config: Config, inherited: dict[str, Any]) -> Config:
    draft = Draft(config.model_dump(mode="json"))
    is_open = {"train.seed": config.train.seed < 0, "optim.lr": not config.optim.lr}
    for key, value in inherited.items():
        if is_open.get(key, True):
            draft.set(key, value, "model.init")
    return draft.build()
