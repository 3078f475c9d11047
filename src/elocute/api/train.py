"""Trains a model, or resumes its run."""

from collections.abc import Sequence
from pathlib import Path

from elocute.config.loading import ConfigSource
from elocute.engine.callbacks import Callback
from elocute.run.launch import run_training
from elocute.run.resolve.drafting import Data, draft_of, paths_of
from elocute.runtime.devices import preserve_random_state
from elocute.store.folder import RunFolder


def train(
    recipe_or_config: ConfigSource,
    *overrides: str,
    out: str | Path,
    data: Data | None = None,
    valid_data: Data | None = None,
    callbacks: Sequence[Callback] = (),
    overwrite: bool = False,
) -> Path:
    """Trains into the folder `out`, resuming the run that is there, and returns the folder.

    Args:
        recipe_or_config: a recipe's name, a YAML file, or a mapping with the same keys.
        overrides: settings such as "optim.lr=1e-3".
        out: the run's folder.
        data: stands for `data.train`. A path, a list of paths, a Hugging Face `Dataset`, or a
            sequence of examples such as `{"audio": samples, "sample_rate": 16000, "text": "hi"}`.
        valid_data: likewise, for `data.valid`.
        callbacks: are told of each step, validation and checkpoint, and may stop the job.
        overwrite: in a folder that is no run yet, replace the files that have a run's names, such
            as `vocab.txt`. A run is resumed all the same.

    Raises:
        ElocuteError: for a fault in the config, the data or the folder.
    """
    if wrong := [callback for callback in callbacks if not isinstance(callback, Callback)]:
        raise TypeError(f"a callback is an instance of elocute.Callback, unlike {wrong[0]!r}")
    folder = RunFolder(out)
    with preserve_random_state():
        draft = draft_of(recipe_or_config, overrides)
        for key, examples in (("data.train", data), ("data.valid", valid_data)):
            if examples is not None:
                draft.set(key, paths_of(examples), "elocute.train")
        run_training(draft, folder, callbacks=callbacks, overwrite=overwrite)
    return folder.path
