"""What a caller gives for a config, and for data."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from elocute.config.building import Builder
from elocute.config.draft import Author, Draft
from elocute.config.keys import possible_keys, settings_of
from elocute.config.loading import ConfigSource, Loader
from elocute.config.section import AnySection
from elocute.io.urls import is_url, path_or_url
from elocute.run.recipes import RECIPES
from elocute.runtime.errors import ElocuteError
from elocute.store.migrations.configs import migrate_config

Data = str | os.PathLike[str] | Iterable[Any]
"""A corpus's path, a list of such paths, or the examples themselves."""


def draft_of(source: ConfigSource, overrides: Iterable[str] = ()) -> Draft:
    draft = Loader(RECIPES, migrate_config).read(source)
    draft.override(overrides)
    return draft


def with_settings(data: AnySection, settings: Iterable[str]) -> AnySection:
    """A task's `data` section, after some settings such as "data.columns.text=wrd"."""
    draft = Draft()
    draft.update(settings_of(data, "data."), "the run", author=Author.SETTLED)
    draft.override(settings)
    if not draft.overrides:
        return data
    if others := [x.spelling for x in draft.settings if not x.key.startswith("data.")]:
        raise ElocuteError(f"{others[0]} cannot be set here; only keys under `data` can")
    builder = Builder(lambda: (x.key for x in possible_keys(type(data), "data.")))
    return builder.build(type(data), draft.settings, "data.")


def _is_path(item: object) -> bool:
    """A string may be an example too: a text to pretrain on."""
    return isinstance(item, os.PathLike) or (
        isinstance(item, str) and (os.path.exists(item) or (is_url(item) and " " not in item))  # noqa: PTH110
    )


def paths_of(data: Data) -> list[Path]:
    """Examples in memory are written to the cache, and read from there like any corpus."""
    if isinstance(data, str | os.PathLike):
        return [path_or_url(os.fspath(data))]
    if isinstance(data, Sequence) and data and all(map(_is_path, data)):
        return [path_or_url(os.fspath(item)) for item in data]
    from elocute.data.corpus.in_memory import as_corpus

    return [as_corpus(data)]
