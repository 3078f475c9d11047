"""The two manifests that aligning and labelling write: the good utterances, and the doubtful."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from elocute.data.members import file_of
from elocute.files import write_atomically
from elocute.messages import json_text
from elocute.urls import is_url

Entry = dict[str, Any]


class Manifest(NamedTuple):
    """A manifest that has been written."""

    path: Path
    utterances: int
    seconds: float

    def __str__(self) -> str:
        return f"{self.path}: {self.utterances:,} utterances, {self.seconds / 60:.1f} min"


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


def _written(path: Path, entries: list[Entry]) -> Manifest:
    write_atomically(path, "".join(json_text(entry) + "\n" for entry in entries))
    return Manifest(path, len(entries), sum(entry["duration"] for entry in entries))


def write_manifests(out: Path, judged: Iterable[tuple[Entry, bool]]) -> Manifests:
    """Each entry comes with whether it is good."""
    kept: list[Entry] = []
    doubtful: list[Entry] = []
    for entry, is_good in judged:
        (kept if is_good else doubtful).append(entry)
    return Manifests(_written(out, kept), _written(out.with_suffix(".doubtful.jsonl"), doubtful))
