"""A corpus's path -> its index, which is built again only when its sources change."""

import contextlib
import functools
import itertools
import shutil
import tempfile
import time
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import BinaryIO

from elocute import __version__
from elocute.data.cache.folder import cache_root, new_entry, only_maker
from elocute.data.cache.members import file_of
from elocute.data.corpus.index.keeping import index_path
from elocute.data.corpus.index.sections import Job, section_of
from elocute.data.corpus.index.stored import VERSION, Index, Section, Summary, write_index
from elocute.data.corpus.problems import refusal
from elocute.data.corpus.readers.base import has_own_readers, read_corpus
from elocute.data.corpus.readers.entries import PART_ENTRIES, Part, ReadOptions
from elocute.data.corpus.watching import UNKNOWN, Notes, are_unchanged, noting, watch
from elocute.data.example import Example, Problem
from elocute.io.files import expand_pattern, note_reads
from elocute.io.urls import Url, path_or_url
from elocute.runtime.messages import log
from elocute.runtime.workers import map_on_all_cores

_REMOTE_WORKERS = 16  # they mostly wait
_HOPELESS = 20_000  # problems, if they are most of the entries so far
_SECONDS_BETWEEN_LINES = 30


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


def _jobs(parts: Iterator[Part], open_first: int, folder: str, notes: Notes) -> Iterator[Job]:
    while True:
        with noting(notes):
            part = next(parts, None)
        if part is None:
            return
        yield Job(part.read, open_first, folder)
        open_first = max(open_first - part.entries, 0)


def _sections(jobs: Iterator[Job], is_remote: bool) -> Generator[Section, None, None]:
    first_two = list(itertools.islice(jobs, 2))
    if len(first_two) < 2:
        yield from (section_of(job, is_kept=False) for job in first_two)
        return
    least = _REMOTE_WORKERS if is_remote else 0
    yield from map_on_all_cores(section_of, itertools.chain(first_two, jobs), least)


def _followed(sections: Iterator[Section], name: Path, gives_up: bool) -> Iterator[Section]:
    problems: list[Problem] = []
    usable = 0
    shown_at = time.monotonic()
    for section in sections:
        usable += len(section.rows)
        problems += section.summary.problems
        if gives_up and len(problems) > max(_HOPELESS, usable):
            raise refusal(problems, "\nThe rest was not read.")
        if time.monotonic() - shown_at > _SECONDS_BETWEEN_LINES:
            log.info("Indexing %s, which is done once: %s utterances.", name, f"{usable:,}")
            shown_at = time.monotonic()
        yield section


class KeptIndex:
    """That of one path or pattern."""

    def __init__(
        self, pattern: Path, options: ReadOptions, open_first: int, gives_up: bool = True
    ) -> None:
        self._pattern = path_or_url(pattern)
        self._paths = expand_pattern(pattern)
        self._options = options
        self._open_first = open_first
        self._gives_up = gives_up
        names = [(str(path), str(path.absolute())) for path in self._paths]
        key = VERSION, __version__, names, options, open_first, has_own_readers()
        self.path = index_path("index", *key)

    def open(self) -> Index:
        index = self._current() or self.build()
        note_reads(lambda: _files_behind(index))
        return index

    def _current(self) -> Index | None:
        stored = Index.at(self.path)
        return stored if stored and are_unchanged(stored.summary.sources) else None

    def build(self) -> Index:
        before = _modified(self.path)
        with only_maker(self.path):
            # Another process may have built it while this one waited.
            if _modified(self.path) != before and (stored := self._current()):
                return stored
            # It has no name until it is known to hold no credentials.
            with tempfile.TemporaryFile(dir=cache_root()) as nameless:
                self._write(nameless)
                nameless.flush()
                index = Index(nameless)
                return index if index.summary.has_credentials else self._kept(nameless)

    def _kept(self, built: BinaryIO) -> Index:
        built.seek(0)
        with new_entry(self.path) as file:
            shutil.copyfileobj(built, file)
            file.flush()
            with Path(file.name).open("rb") as written:
                return Index(written)

    def _write(self, file: BinaryIO) -> None:
        notes = Notes()
        is_relative = not (self._pattern.is_absolute() or isinstance(self._pattern, Url))
        folder = str(Path.cwd()) if is_relative else ""
        jobs = _jobs(_parts(self._paths, self._options), self._open_first, folder, notes)
        with contextlib.closing(_sections(jobs, isinstance(self._pattern, Url))) as sections:
            followed = _followed(sections, self._pattern, self._gives_up)
            write_index(file, followed, Summary(notes.sources, notes.warnings))


def _files_behind(index: Index) -> Iterator[str]:
    yield from index.summary.sources
    for row in range(len(index.rows)):
        if example := index.example(row):
            yield file_of(example.audio)


def _modified(path: Path) -> int | None:
    return path.stat().st_mtime_ns if path.exists() else None
