"""Taking a folder for a new run, when it holds the user's files."""

import contextlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from elocute.config.keys import holds_paths
from elocute.io.outputs import Outputs
from elocute.io.writing import scratch_folder
from elocute.run.inputs import files_at, model_files
from elocute.run.resolve.config import Config
from elocute.runtime.errors import ElocuteError
from elocute.store.folder import RunFolder, is_of_a_task, run_file_names

_SOURCE_KEYS = ("model.init", "model.head.init")


def training_files(config: Config) -> Iterator[Path]:
    """The config's own files, and all that its keys name."""
    yield from map(Path, config.draft.files)
    for entry in config.entries():
        values = entry.value if isinstance(entry.value, list | dict) else [entry.value]
        names = [x for x in values if isinstance(x, str)]
        if entry.key.endswith(_SOURCE_KEYS):
            yield from model_files(*names)
        elif holds_paths(entry.field.annotation) and not entry.key.endswith(".root"):
            yield from files_at(names)


def check_new_run(folder: RunFolder, reads: Iterable[Path], overwrite: bool) -> list[Path]:
    """Returns the files that a new run would replace or take for its own, if it may."""
    if folder.exists() or not folder.path.is_dir():
        return []
    names = run_file_names()
    files = (path for path in sorted(folder.path.iterdir()) if not path.is_dir())
    taken = [file for file in files if file.name in names or is_of_a_task(file.name)]
    Outputs(taken, reads, overwrite=True)
    if taken and not overwrite:  # even one of elocute's: it is part of an export
        raise ElocuteError(
            f"{folder} is not an elocute run, and training would overwrite its {taken[0].name}; "
            "choose another folder, or add --overwrite (in Python, overwrite=True)"
        )
    return taken


def _check_not_the_source(folder: RunFolder, config: Config) -> None:
    """Another program's checkpoint would load as the new run from then on."""
    if folder.exists() or not folder.path.is_dir():
        return
    for source in (x.value for x in config.entries() if x.key.endswith(_SOURCE_KEYS)):
        if source and Path(source).is_dir() and folder.path.samefile(source):
            raise ElocuteError(f"{folder} is the model to start from; choose another folder")


@contextlib.contextmanager
def claim_folder(folder: RunFolder, config: Config, overwrite: bool = False) -> Iterator[None]:
    """As `folder.claim`. Files that `overwrite` gives up come back if the run fails to start."""
    _check_not_the_source(folder, config)
    taken = check_new_run(folder, training_files(config), overwrite)
    if not taken:
        with folder.claim():
            yield
        return
    with scratch_folder(folder.path, ".replaced-") as aside:
        try:
            for file in taken:
                file.rename(aside / file.name)
            with folder.claim():
                yield
        finally:
            if not folder.exists():
                for file in aside.iterdir():
                    file.replace(folder.path / file.name)
