"""A recipe, a file or a mapping, with overrides -> a Config and its provenance."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from elocute.compat.lingvo import apply_params
from elocute.config.idle import idle_settings
from elocute.config.loading import Draft, Loader
from elocute.config.provenance import provenance
from elocute.config.schema import Config
from elocute.messages import log
from elocute.recipes import RECIPES

Source = str | Path | Mapping[str, Any]


def draft_of(source: Source, overrides: Iterable[str] = ()) -> Draft:
    draft = Loader(RECIPES, {".txt": apply_params}).read(source)
    draft.override(overrides)
    return draft


def resolve(source: Source, overrides: Sequence[str] = ()) -> tuple[Config, dict[str, Any]]:
    return finish(draft_of(source, overrides), overrides)


def finish(
    draft: Draft, overrides: Sequence[str], quietly: bool = False
) -> tuple[Config, dict[str, Any]]:
    """`quietly` is for a draft whose keys the user has not written."""
    config = draft.build()
    shipped = tuple(map(str, RECIPES.values()))
    own_keys = (key for key, origin in draft.origins.items() if not origin.startswith(shipped))
    for remark in idle_settings(config, () if quietly else own_keys):
        log.warning("%s", remark)
    return config, {**provenance(draft.files), "overrides": overrides, **draft.notes}
