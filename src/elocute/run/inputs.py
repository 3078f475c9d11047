"""The files that a job reads, which none of its outputs may replace."""

import contextlib
import fnmatch
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from elocute.io.outputs import recorded_in
from elocute.io.paths import expand_home, expand_pattern
from elocute.io.urls import is_url
from elocute.runtime.errors import ElocuteError
from elocute.store.folder import RUN_FILES, RunFolder, is_of_a_task

# What an importer reads of a model that elocute has exported.
_EXPORTED = ("*config.json", "*token*", "vocab*", "merges.txt", "normalizer.json")
_WEIGHTS = ("*.safetensors", "*.nemo")
_OF_RESULTS = (".jsonl", ".journal", ".html", ".md", ".srt", ".vtt", ".arpa")


def _run_files(run: RunFolder) -> Iterator[Path]:
    """Not the pages and details that are kept beside them."""
    yield from (x for x in run.path.iterdir() if x.name in RUN_FILES or is_of_a_task(x.name))
    for folder in (run.checkpoints.folder, run.path / "tasks", run.evaluations, run.results):
        yield from folder.rglob("*")


def _checkpoint_files(folder: Path) -> Iterator[Path]:
    """Any file may be part of another program's checkpoint, but for the results put there."""
    written = recorded_in(folder)
    for file in folder.iterdir():
        is_read = any(fnmatch.fnmatch(file.name, x) for x in (*_EXPORTED, *_WEIGHTS))
        if is_read or not (file.name in written or file.suffix in _OF_RESULTS):
            yield file


def model_files(*models: object) -> Iterator[Path]:
    """Those of runs and checkpoints, given by name or loaded. None and hub names have none."""
    for model in models:
        if isinstance(model, str | Path):
            path = expand_home(model)
        elif model is not None:
            from elocute.task.origin import origin_of  # `report` does without torch

            path = expand_home(origin_of(model).run)  # type: ignore[arg-type]
        else:
            continue
        if RunFolder(path).exists():
            yield from _run_files(RunFolder(path))
        elif path.is_dir():
            yield from _checkpoint_files(path)
        elif path.is_file():
            yield path
        elif path.with_name(f"{path.name}.index").exists():  # TensorFlow's are named by a prefix
            yield from _checkpoint_files(path.parent)


def recognizer_files(model: object, decoding: Mapping[str, Any]) -> Iterator[Path]:
    """A model's, and those of the language models that help it decode."""
    return model_files(model, decoding.get("lm"), decoding.get("rescore"))


def files_at(paths: Iterable[str | Path]) -> Iterator[Path]:
    """What some paths and patterns name, and the user's files at the top of each folder."""
    for path in paths:
        if is_url(str(path)):
            continue
        with contextlib.suppress(ElocuteError):  # its reader will say that it is missing
            for match in expand_pattern(Path(path)):
                written = recorded_in(match)
                within = match.iterdir() if match.is_dir() else [match]
                yield from (file for file in within if file.name not in written)
