"""A corpus's path -> its index, which is built again only when its sources change."""

import contextlib
import functools
import itertools
import shutil
import tempfile
import time
from collections.abc import Callable, Generator, Iterator
from pathlib import Path
from typing import BinaryIO

from elocute import __version__
from elocute.data.audio.contents import file_of
from elocute.data.cache.folder import cache_path, cache_root, entry_lock, new_entry
from elocute.data.cache.keys import cache_key
from elocute.data.cache.paged import PagedEntry
from elocute.data.corpus.index.parts import PartToIndex, index_part
from elocute.data.corpus.index.stored import VERSION, Index, IndexedPart, Summary, write_index
from elocute.data.corpus.problems import refusal
from elocute.data.corpus.readers.base import has_own_readers, read_corpus
from elocute.data.corpus.readers.entries import PART_ENTRIES, Part, ReadOptions
from elocute.data.corpus.watching import UNKNOWN, Notes, are_unchanged, recording_into, watch
from elocute.data.example import Example, Problem
from elocute.io.outputs import note_reads
from elocute.io.paths import expand_pattern
from elocute.io.urls import Url
from elocute.runtime.messages import log
from elocute.runtime.workers import map_on_all_cores

_shared_folders: list[Path] = []
_REMOTE_WORKERS = 16  # they mostly wait
_HOPELESS = 20_000  # problems, if they are most of the entries so far
_SECONDS_BETWEEN_LINES = 30


@contextlib.contextmanager
def shared_through(folder: Path) -> Iterator[None]:
    """For several machines, each of which may have a cache of its own."""
    _shared_folders.append(folder)
    try:
        yield
    finally:
        _shared_folders.pop()


def index_path(*key: object) -> Path:
    if _shared_folders:
        return _shared_folders[-1] / cache_key(*key)
    return cache_path("index", *key)


def memoize(key: object, compute: Callable[[], bytes]) -> bytes:
    return PagedEntry(index_path("remembered", __version__, key), lambda: [compute()]).read()


def _parts(paths: list[Path], options: ReadOptions) -> Iterator[Part]:
    """Entries that a reader yields one by one are gathered."""
    if has_own_readers():  # a plugin may read anything, and its code may change
        watch(UNKNOWN)
    items = read_corpus(paths, options)
    for is_part, run in itertools.groupby(items, lambda item: isinstance(item, Part)):
        if is_part:
            yield from (item for item in run if isinstance(item, Part))
            continue
        entries = (item for item in run if isinstance(item, Example | Problem))
        while some := list(itertools.islice(entries, PART_ENTRIES)):
            yield Part(functools.partial(list, some), len(some))


def _parts_to_index(
    parts: Iterator[Part], open_first: int, folder: str, notes: Notes
) -> Iterator[PartToIndex]:
    while True:
        with recording_into(notes):
            part = next(parts, None)
        if part is None:
            return
        yield PartToIndex(part.read, open_first, folder)
        open_first = max(open_first - part.entries, 0)


def _index_parts(
    pending: Iterator[PartToIndex], is_remote: bool
) -> Generator[IndexedPart, None, None]:
    first_two = list(itertools.islice(pending, 2))
    if len(first_two) < 2:
        yield from (index_part(part, is_cached=False) for part in first_two)
        return
    least = _REMOTE_WORKERS if is_remote else 0
    yield from map_on_all_cores(index_part, itertools.chain(first_two, pending), least)


def _with_progress(
    indexed: Iterator[IndexedPart], name: Path, gives_up: bool
) -> Iterator[IndexedPart]:
    problems: list[Problem] = []
    usable = 0
    shown_at = time.monotonic()
    for part in indexed:
        usable += len(part.rows)
        problems += part.summary.problems
        if gives_up and len(problems) > max(_HOPELESS, usable):
            raise refusal(problems, "\nThe rest was not read.")
        if time.monotonic() - shown_at > _SECONDS_BETWEEN_LINES:
            log.info("Indexing %s, which is done once: %s utterances.", name, f"{usable:,}")
            shown_at = time.monotonic()
        yield part


class CachedIndex:
    """The index of one path or pattern, and its place in the cache."""

    def __init__(
        self, pattern: Path, options: ReadOptions, open_first: int, gives_up: bool
    ) -> None:
        self._pattern = pattern
        self._paths = expand_pattern(pattern)
        self._options = options
        self._open_first = open_first
        self._gives_up = gives_up
        names = [(str(path), str(path.absolute())) for path in self._paths]
        self.path = index_path(VERSION, __version__, names, options, open_first, has_own_readers())

    def open(self) -> Index:
        index = self._current() or self.build()
        note_reads(lambda: _files_behind(index))
        return index

    def _current(self) -> Index | None:
        stored = Index.at(self.path)
        return stored if stored and are_unchanged(stored.summary.sources) else None

    def build(self) -> Index:
        before = _modified(self.path)
        with entry_lock(self.path):
            # Another process may have built it while this one waited.
            if _modified(self.path) != before and (stored := self._current()):
                return stored
            # It has no name until it is known to hold no credentials.
            with tempfile.TemporaryFile(dir=cache_root()) as nameless:
                self._write(nameless)
                nameless.flush()
                index = Index(nameless)
                return index if index.summary.has_credentials else self._store(nameless)

    def _store(self, built: BinaryIO) -> Index:
        built.seek(0)
        with new_entry(self.path) as file:
            shutil.copyfileobj(built, file)
            file.flush()
            with Path(file.name).open("rb") as written:
                return Index(written)

    def _write(self, file: BinaryIO) -> None:
        summary = Summary()
        is_relative = not (self._pattern.is_absolute() or isinstance(self._pattern, Url))
        folder = str(Path.cwd()) if is_relative else ""
        parts = _parts(self._paths, self._options)
        pending = _parts_to_index(parts, self._open_first, folder, summary)
        with contextlib.closing(_index_parts(pending, isinstance(self._pattern, Url))) as indexed:
            write_index(file, _with_progress(indexed, self._pattern, self._gives_up), summary)


def _files_behind(index: Index) -> Iterator[str]:
    yield from index.summary.sources
    for row in range(len(index.rows)):
        if example := index.example(row):
            yield file_of(example.audio)


def _modified(path: Path) -> int | None:
    return path.stat().st_mtime_ns if path.exists() else None
