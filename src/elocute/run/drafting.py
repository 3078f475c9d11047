"""What a caller gives for a config, and for data."""

import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from elocute.config.draft import Draft
from elocute.config.loading import ConfigSource, Loader
from elocute.run.recipes import RECIPES

Data = str | os.PathLike[str] | Iterable[Any]
"""A corpus's path, a list of such paths, or the examples themselves."""


def draft_of(source: ConfigSource, overrides: Iterable[str] = ()) -> Draft:
    draft = Loader(RECIPES).read(source)
    draft.override(overrides)
    return draft


def _is_path(item: object) -> bool:
    """A string may be an example too: a text to pretrain on."""
    return isinstance(item, os.PathLike) or (isinstance(item, str) and os.path.exists(item))  # noqa: PTH110


def paths_of(data: Data) -> list[Path]:
    """Examples in memory are written to the cache, and read from there like any corpus."""
    if isinstance(data, str | os.PathLike):
        return [Path(data)]
    if isinstance(data, Sequence) and data and all(map(_is_path, data)):
        return [Path(item) for item in data]
    from elocute.data.in_memory import as_corpus

    return [as_corpus(data)]
