"""JSON-lines files of figures, which other processes read while they grow."""

import collections
import json
import math
import os
import threading
from pathlib import Path
from typing import Any

from elocute.io.writing import naming_errors
from elocute.runtime.messages import json_text, log

Record = dict[str, Any]


def finite(record: Record) -> Record:
    """NaN and infinity become null: JSON has neither."""
    return {
        k: None if isinstance(x, float) and not math.isfinite(x) else x for k, x in record.items()
    }


def to_json(record: Record) -> str:
    return json_text(finite(record))


def _record(line: bytes) -> Record | None:
    """The line's figures, if it has a step."""
    try:
        stored = json.loads(line)
    except ValueError:
        return None
    if not isinstance(stored, dict) or not isinstance(stored.get("step"), int):
        return None
    return finite({key: x for key, x in stored.items() if isinstance(x, int | float | None)})


def read_records(path: Path) -> list[Record]:
    """Passes over a line that is still being written, or that a crash cut short."""
    lines = path.read_bytes().splitlines() if path.exists() else []
    return list(filter(None, map(_record, lines)))


def drop_records_after(path: Path, step: int) -> None:
    """Forgets the steps that are about to be taken again, and a last line that was cut short."""
    if not path.exists():
        return
    with path.open("r+b") as file:
        kept = 0
        for line in file:
            record = _record(line)  # a line without one is not ours to remove
            if not line.endswith(b"\n") or (record and record["step"] > step):
                file.truncate(kept)
                return
            kept += len(line)


def append_record(path: Path, record: Record) -> None:
    """The line is written whole or not at all."""
    rest = f"{to_json(record)}\n".encode()
    with naming_errors(path), path.open("ab", buffering=0) as file:
        end = file.tell()
        try:
            while rest:
                rest = rest[file.write(rest) :]
        except OSError:
            file.truncate(end)
            raise


class MetricsLog:
    """The trainer's log. Lines that the disk has no room for are held until it has."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._held: collections.deque[Record] = collections.deque()
        self._lock = threading.Lock()  # a save syncs it from another thread

    def _write_held(self) -> None:
        with self._lock:
            while self._held:
                append_record(self._path, self._held[0])
                self._held.popleft()

    def append(self, record: Record) -> None:
        self._held.append(record)
        try:
            self._write_held()
        except OSError as error:
            if len(self._held) == 1:
                log.warning("%s: %s; its lines wait in memory", self._path, error.strerror)

    def sync(self) -> None:
        self._write_held()
        with naming_errors(self._path), self._path.open("ab") as file:
            os.fsync(file.fileno())
