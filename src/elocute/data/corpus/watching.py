"""Notes what a corpus reader depends on and warns of, so that its result can be kept."""

import contextlib
import logging
import os
import time
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from elocute.data.cache.keys import cache_key, fresh_stamp
from elocute.io.urls import Url, is_url
from elocute.runtime.messages import log

Sources = Mapping[str, str]  # each path's state
WORKING_DIRECTORY = ":cwd"
UNKNOWN = ":unknown"  # a source that cannot be watched, and so is taken to have changed
_LISTING = ":listing "
_ASKED_AT_ONCE = 32
_CLOCK_TICK_SECONDS = 0.02
_MOST_MISSING = 4000


@dataclass
class Notes:
    sources: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    missing: int = 0


_open_notes: list[Notes] = []


def _state(source: str, lets_settle: bool = False) -> str:
    if source == WORKING_DIRECTORY:
        return str(Path.cwd())
    if source.startswith(_LISTING):
        return cache_key(Url(source.removeprefix(_LISTING)).files_below())
    try:
        _, size, version = fresh_stamp(source)
        if lets_settle and not is_url(source):
            _wait_out_tick(source)
    except (OSError, ValueError):
        return "missing"
    return f"{size} {version}"


def _wait_out_tick(file: str) -> None:
    """A second write within one tick of the file system's clock would not show."""
    age = time.time() - os.stat(file).st_ctime  # noqa: PTH116
    if 0 <= age < _CLOCK_TICK_SECONDS:
        time.sleep(_CLOCK_TICK_SECONDS - age)


def watch(source: Path | str) -> None:
    """Call it before reading a file or listing a folder."""
    name = os.fspath(source)
    if _open_notes and name not in _open_notes[-1].sources:
        _open_notes[-1].sources[name] = _state(name, lets_settle=True)


def watch_folder(folder: Path) -> None:
    """One in an object store has no time of its own, so its listing has to be compared."""
    watch(f"{_LISTING}{folder}" if isinstance(folder, Url) else folder)


def watch_missing(path: str) -> None:
    """With a wrong root, millions may be missing, and then it is quicker to read it all again."""
    if _open_notes:
        _open_notes[-1].missing += 1
        watch(path if _open_notes[-1].missing < _MOST_MISSING else UNKNOWN)


def are_unchanged(sources: Sources) -> bool:
    if UNKNOWN in sources:
        return False
    remote = list(filter(is_url, sources))
    with ThreadPoolExecutor(_ASKED_AT_ONCE) as pool:
        asked = dict(zip(remote, pool.map(_state, remote), strict=True))
    return all((asked.get(name) or _state(name)) == state for name, state in sources.items())


@contextlib.contextmanager
def recording_into(notes: Notes) -> Iterator[None]:
    """Warnings go to `notes` and are not shown."""

    def is_shown(record: logging.LogRecord) -> bool:
        if record.levelno != logging.WARNING or hasattr(record, "is_passing"):
            return True
        notes.warnings.append(record.getMessage())
        return False

    level = log.level
    log.setLevel(min(level, logging.WARNING))
    log.filters.insert(0, is_shown)  # before that of any notes around these
    _open_notes.append(notes)
    try:
        yield
    finally:
        _open_notes.pop()
        log.removeFilter(is_shown)
        log.setLevel(level)
