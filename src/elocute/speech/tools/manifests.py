"""The two manifests that aligning and labelling write: the good utterances, and the doubtful."""

import contextlib
import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from elocute.data.audio.contents import file_of
from elocute.io.outputs import is_stream, real_path, replacing
from elocute.io.urls import is_url
from elocute.io.writing import sync_folder
from elocute.runtime.errors import ElocuteError
from elocute.runtime.messages import counted, json_text
from elocute.store.locks import in_turn

Entry = dict[str, Any]
REVIEW_KEY = "review"  # of an entry that a person has checked


class Manifest(NamedTuple):
    """A manifest that has been written."""

    path: Path
    utterances: int
    seconds: float

    def __str__(self) -> str:
        return f"{self.path}: {counted(self.utterances, 'utterances')}, {self.seconds / 60:.1f} min"


class Manifests(NamedTuple):
    """What `align` or `label` wrote: the utterances to train on, and those that it doubts."""

    kept: Manifest
    doubtful: Manifest


def path_from(manifest: Path, audio: str) -> str:
    """Relative, so that the two can be moved together."""
    file = file_of(audio)
    if is_url(file):
        return audio
    real = Path(file).absolute().parent.resolve() / Path(file).name
    return os.path.relpath(real, manifest.parent.resolve()) + audio.removeprefix(file)


def manifest_paths(out: Path) -> tuple[Path, Path]:
    """Of the good utterances and the doubtful. Beside a pipe there is no place for those."""
    if out.is_dir():
        raise ElocuteError(f"{out} is a folder; name a manifest, as {out / 'manifest.jsonl'}")
    return out, Path(os.devnull) if is_stream(out) else out.with_suffix(".doubtful.jsonl")


def editing(manifest: Path) -> contextlib.AbstractContextManager[None]:
    """Held from reading a manifest and its doubtful lines to replacing them."""
    real = real_path(manifest)
    return in_turn(real.with_name(f".{real.name}.editing"))


def entry_in(line: str) -> Entry:
    """Empty if the line is no JSON object."""
    try:
        entry = json.loads(line)
    except (ValueError, RecursionError):
        return {}
    return entry if isinstance(entry, dict) else {}


def replace_lines(manifests: Mapping[Path, Iterable[str]]) -> None:
    """Replaces them in their order, once all are on disk.

    They are not recorded as outputs, which other commands may replace: they hold corrections.
    """
    with contextlib.ExitStack() as files:
        for path in reversed(list(manifests)):  # the last to be opened is the first to be closed
            file = files.enter_context(replacing(path))
            file.writelines(f"{line}\n".encode() for line in manifests[path])
            file.flush()
            os.fsync(file.fileno())
    for folder in {real_path(path).parent for path in manifests}:
        sync_folder(folder)


def as_lines(entries: Iterable[Entry]) -> str:
    return "".join(json_text(entry) + "\n" for entry in entries)


def summary_of(path: Path, entries: list[Entry]) -> Manifest:
    """A line that a person has written may state no duration."""
    durations = (entry.get("duration") for entry in entries)
    return Manifest(path, len(entries), sum(x for x in durations if isinstance(x, int | float)))
