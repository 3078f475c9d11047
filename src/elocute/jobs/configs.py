"""A recipe, a file or a mapping, with overrides -> a Config and its provenance."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from elocute.compat.lingvo import apply_params
from elocute.config.loading import Draft, Loader
from elocute.config.provenance import provenance
from elocute.config.schema import Config
from elocute.recipes import RECIPES

Source = str | Path | Mapping[str, Any]


def draft_of(source: Source, overrides: Iterable[str] = ()) -> Draft:
    draft = Loader(RECIPES, {".txt": apply_params}).read(source)
    draft.override(overrides)
    return draft


def resolve(source: Source, overrides: Sequence[str] = ()) -> tuple[Config, dict[str, Any]]:
    draft = draft_of(source, overrides)
    return draft.build(), {**provenance(draft.files), "overrides": overrides, **draft.notes}
