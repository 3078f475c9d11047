"""A recipe, a file or a mapping, with overrides -> a Config and its provenance."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from elocute.config.loading import read_draft
from elocute.config.provenance import provenance
from elocute.config.schema import Config
from elocute.recipes import RECIPES

Source = str | Path | Mapping[str, Any]


def resolve(source: Source, overrides: Iterable[str] = ()) -> tuple[Config, dict[str, Any]]:
    draft = read_draft(source, RECIPES)
    draft.override(overrides := list(overrides))
    return draft.build(), {**provenance(draft.files), "overrides": overrides}
