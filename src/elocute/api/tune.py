"""Searches config keys for the best score."""

from collections.abc import Sequence
from pathlib import Path

from elocute.config.loading import ConfigSource
from elocute.run.search.study import BestTrial, run_study
from elocute.runtime.devices import preserve_random_state
from elocute.runtime.errors import ElocuteError


def tune(
    recipe_or_config: ConfigSource,
    *overrides: str,
    search: Sequence[str],
    out: str | Path,
    trials: int = 20,
    overwrite: bool = False,
) -> BestTrial:
    """Searches config keys for the best score. The same call again resumes.

    Args:
        recipe_or_config: as for `train`.
        overrides: settings that hold for every trial.
        search: keys and their values, such as "optim.lr=log:1e-4..1e-2", "model.dropout=0..0.3" or
            "tokenizer.kind=bpe,unigram".
        out: the study's folder. Each trial is a run in it.
        trials: how many in all.
        overwrite: replace files that elocute did not write, or that were changed. Never an input.
    """
    if not search:
        raise ElocuteError("there is nothing to search; give a key, as optim.lr=log:1e-4..1e-2")
    with preserve_random_state():
        return run_study(
            recipe_or_config, list(overrides), list(search), trials, Path(out), overwrite
        )
