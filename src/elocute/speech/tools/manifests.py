"""The two manifests that aligning and labelling write: the good utterances, and the doubtful."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

from elocute.data.audio.contents import file_of
from elocute.io.outputs import is_stream
from elocute.io.urls import is_url
from elocute.runtime.errors import ElocuteError
from elocute.runtime.messages import json_text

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


def manifest_paths(out: Path) -> tuple[Path, Path]:
    """Of the good utterances and the doubtful. Beside a pipe there is no place for those."""
    if out.is_dir():
        raise ElocuteError(f"{out} is a folder; name a manifest, as {out / 'manifest.jsonl'}")
    return out, Path(os.devnull) if is_stream(out) else out.with_suffix(".doubtful.jsonl")


def as_lines(entries: Iterable[Entry]) -> str:
    return "".join(json_text(entry) + "\n" for entry in entries)


def summary_of(path: Path, entries: list[Entry]) -> Manifest:
    """A line that a person has written may state no duration."""
    durations = (entry.get("duration") for entry in entries)
    return Manifest(path, len(entries), sum(x for x in durations if isinstance(x, int | float)))
