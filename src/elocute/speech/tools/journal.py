"""The record of what `label` has heard, and of where in the manifests it has put each utterance."""

import json
import os
import re
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from elocute.data.cache.keys import stamp
from elocute.io.urls import is_url
from elocute.io.writing import naming_errors, write_atomically
from elocute.runtime.errors import ElocuteError
from elocute.speech.tools.manifests import Entry, path_from

VERSION = 2  # version 1 had no places
Place = Literal["kept", "doubtful", "by hand"]


class _Word(BaseModel):
    confidence: float | None


class _Label(BaseModel):
    audio_filepath: str
    offset: float
    duration: float
    text: str
    confidence: float | None
    words: list[_Word] = []


class _Batch(BaseModel):
    entries: list[tuple[str, _Label]]
    finished: list[str]
    cut_to: dict[str, int] = {}  # how many of a recording's earlier entries still hold


class _Placing(BaseModel):
    places: dict[str, Place | None]  # None while an utterance is on its way to a manifest


def journal_path(manifest: Path) -> Path:
    return manifest.with_name(f"{manifest.name}.journal")


def journal_name(name: str, out: Path, turns: str | None = None) -> str:
    """A recording's name in the journal. One that is replaced counts as another.

    So does one whose speakers' `turns`, of which this is a digest, have changed.
    """
    is_file = not is_url(name) and Path(name).is_file()
    stamped = f"{path_from(out, name)} {stamp(name)[1:] if is_file else None}"
    return f"{stamped} turns:{turns}" if turns else stamped


def path_in(stamped_name: str) -> str:
    return re.sub(r" (None|\(\d+, -?\d+\))( turns:\w+)?\Z", "", stamped_name)


def without_date(stamped_name: str) -> str:
    return re.sub(r", -?\d+\)( turns:\w+)?\Z", ")", stamped_name)


def header_of(path: Path) -> dict[str, Any] | None:
    """None if there is no journal at `path`."""
    try:
        with path.open("rb") as file:
            header = json.loads(file.readline(1000))
    except (FileNotFoundError, IsADirectoryError, ValueError):
        return None
    if not isinstance(header, dict) or header.keys() != {"version", "job"}:
        return None
    if header["version"] not in range(1, VERSION + 1):
        raise ElocuteError(f"{path} was written by a newer elocute; upgrade to read it")
    return header


class Journal:
    """A header, and a line for each batch of segments or change of places.

    The file is not touched until there is something to add. A torn last line is then dropped.
    """

    def __init__(self, path: Path, job: str) -> None:
        """`job` stands for the model and the options. The journal of another one is replaced."""
        self.path = path
        self.entries: dict[str, list[Entry]] = {}  # by recording and stamp
        self.finished: dict[str, None] = {}  # a set, in the order of labelling
        self.places: dict[str, Place | None] = {}
        self.has_manifests = False
        self._header = (json.dumps({"version": VERSION, "job": job}) + "\n").encode()
        self._size = 0  # of the whole lines
        header = header_of(path)
        self.version = VERSION
        if header and header["job"] == job:
            self.version = header["version"]
            self._read()

    def _read(self) -> None:
        with self.path.open("rb") as file:
            self._size = len(file.readline())
            for number, line in enumerate(file, 2):
                if not line.endswith(b"\n"):
                    return
                try:
                    record = json.loads(line)
                    (_Placing if "places" in record else _Batch).model_validate(record)
                except (ValidationError, ValueError, TypeError):
                    raise ElocuteError(
                        f"{self.path}:{number}: this line is not as elocute wrote it; delete the "
                        "line, or restore the file from a copy"
                    ) from None
                self._take_in(record)
                self._size += len(line)

    def _take_in(self, record: dict[str, Any]) -> None:
        if "places" in record:
            self.places.update(record["places"])
            self.has_manifests = True
            return
        for recording, count in record.get("cut_to", {}).items():
            del self.entries.get(recording, [])[count:]
        for recording, entry in record["entries"]:
            self.entries.setdefault(recording, []).append(entry)
        self.finished.update(dict.fromkeys(record["finished"]))

    def _append(self, record: dict[str, Any]) -> None:
        line = (json.dumps(record) + "\n").encode()
        if self._size and self.version == VERSION:
            with naming_errors(self.path), self.path.open("r+b") as file:
                file.truncate(file.seek(self._size))
                file.write(line)
                file.flush()
                os.fsync(file.fileno())  # the manifests must never be ahead of it
            self._size += len(line)
        else:
            old = self.path.read_bytes()[: self._size] if self._size else b""
            whole = self._header + old.partition(b"\n")[2] + line
            write_atomically(self.path, whole)
            self._size, self.version = len(whole), VERSION
        self._take_in(record)

    def add(self, entries: list[tuple[str, Entry]], finished: list[str]) -> None:
        self._append({"entries": entries, "finished": finished})

    def cut(self, recording: str, count: int) -> None:
        """Forgets all but the first entries of a recording that is not finished."""
        if count < len(self.entries.get(recording, ())):
            self._append({"entries": [], "finished": [], "cut_to": {recording: count}})

    def place(self, places: dict[str, Place | None]) -> None:
        if places or not self.has_manifests:
            self._append({"places": places})
