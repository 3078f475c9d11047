"""What a corpus reader is, and finding the one for a path."""

import functools
import operator
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar

from elocute.config.components import READERS
from elocute.config.registry import Registry
from elocute.data.corpus.readers.entries import Entries, Part, Parts, ReadOptions
from elocute.data.corpus.readers.transcripts.formats import FORMATS, is_transcript
from elocute.data.corpus.readers.transcripts.markup import is_unscored
from elocute.data.corpus.watching import watch, watch_folder
from elocute.data.example import Example, Problem
from elocute.data.listing import files_under, is_recording, recordings_among, stems_of
from elocute.data.split_names import files_for, training_matches
from elocute.runtime.errors import ElocuteError, suggestion

_NOTES = ("", ".md", ".txt", ".pdf")
_SHARD_NAME = re.compile(r"\.(tar|tgz|tfrecords?|parquet|arrow)\b", re.I)


class Listing:
    """What is in one folder."""

    def __init__(self, folder: Path) -> None:
        watch_folder(folder)
        self.paths = sorted(x for x in folder.iterdir() if not x.name.startswith("."))

    @functools.cached_property
    def by_first_name(self) -> dict[str, list[Path]]:
        paths: dict[str, list[Path]] = {}
        for path in self.paths:
            paths.setdefault(path.name.partition(".")[0], []).append(path)
        return paths


@dataclass
class CorpusPath:
    """A file or a folder that exists, and that may hold a corpus."""

    path: Path
    """The file or folder."""
    options: ReadOptions
    is_one_of_many: bool = False  # that a pattern matches
    # `once(function, path)` is `function(path)`, cached across a pattern's matches.
    once: Callable[[Callable[[Path], Any], Path], Any] = field(
        default_factory=lambda: functools.lru_cache(maxsize=8)(operator.call)
    )

    @functools.cached_property
    def is_folder(self) -> bool:
        return self.path.is_dir()

    @functools.cached_property
    def files(self) -> list[Path]:
        """All that are under a folder; none for a file. The readers share one listing."""
        return files_under(self.path, on_folder=watch_folder) if self.is_folder else []

    @property
    def top_level(self) -> list[Path]:
        return self.once(Listing, self.path).paths if self.is_folder else []

    @functools.cached_property
    def recordings(self) -> list[Path]:
        return recordings_among(self.files)

    @property
    def namesakes(self) -> list[Path]:
        """A file, and those beside it whose names are the same up to the first dot."""
        path = self.path.absolute()
        listing = self.once(Listing, path.parent)
        return listing.by_first_name.get(path.name.partition(".")[0], [path])

    def at(self, path: Path) -> "CorpusPath":
        return replace(self, path=path.absolute() if path.is_dir() else path)


class Reader:
    """Reads one layout of speech corpus. Users' readers are asked before the built-in ones."""

    registry: ClassVar[Registry] = READERS
    delegates: ClassVar[bool] = False  # it only finds the files that other readers read

    def recognizes(self, corpus: CorpusPath) -> bool:
        """Whether `corpus.path` is in this layout."""
        raise NotImplementedError

    def read(self, corpus: CorpusPath) -> Parts:
        """Yields an `Example` for each utterance, and a `Problem` for each entry that is broken."""
        raise NotImplementedError


class TreeReader(Reader):
    """Takes the data in all the folders below its path, so it is shown only one split."""


def _of_one_split(corpus: CorpusPath) -> CorpusPath:
    options = corpus.options
    if not (corpus.is_folder and options.picks_split):
        return corpus
    files = files_for(options.use, corpus.path, corpus.files, _is_shard, options.wants_labels)
    if len(files) == len(corpus.files):
        return corpus
    narrowed = replace(corpus)
    narrowed.files = files
    return narrowed


def _is_shard(file: Path) -> bool:
    return bool(_SHARD_NAME.search(file.name))


def has_own_readers() -> bool:
    return bool(READERS.plugin_names())


def _named_reader(name: str | None) -> Reader | None:
    """None also for the format of transcripts, which any layout may have."""
    if name is None or name in FORMATS:
        return None
    if name not in READERS.names():
        choices = [*READERS.names(), *FORMATS]
        raise ElocuteError(
            f"data.format: there is no format named {name!r}.{suggestion(name, choices)} The "
            f"choices are {', '.join(choices)}."
        )
    return READERS.get(name)()


def _reader_for(corpus: CorpusPath) -> Reader | None:
    readers = (kind() for kind in READERS.in_order_of_trial())
    if not (named := _named_reader(corpus.options.format)):
        return next((reader for reader in readers if reader.recognizes(corpus)), None)
    takes_folders = named.delegates or isinstance(named, TreeReader)
    if not (corpus.is_folder or takes_folders) or named.recognizes(corpus):
        return named
    # A folder may hold files of that format.
    if reader := next((x for x in readers if x.delegates and x.recognizes(corpus)), None):
        return reader
    raise ElocuteError(
        f"{corpus.path} is not in the format {corpus.options.format}; name the file to read, or "
        "set data.format=null to have it guessed"
    )


def read_path(corpus: CorpusPath) -> Parts:
    watch(corpus.path)
    if reader := _reader_for(corpus):
        split = _of_one_split(corpus) if isinstance(reader, TreeReader) else corpus
        if split is not corpus:
            return read_path(split)
        if reader.delegates and corpus.options.format == READERS.name_of(type(reader)):
            corpus.options = replace(corpus.options, format=None)  # its files have their own
        return reader.read(corpus)
    if not corpus.recordings:
        missing = "recordings and no manifest"
    elif corpus.options.wants_labels:
        missing = "subfolder for each class"
    else:
        missing = ".txt or .srt beside its recordings, nor any other transcripts"
    raise ElocuteError(f"{corpus.path} has no {missing}")


def _scored_entries(read: Callable[[], Iterable[Example | Problem]]) -> Entries:
    return (x for x in read() if isinstance(x, Problem) or not is_unscored(x.text))


def _scored(items: Parts) -> Parts:
    for item in items:
        if isinstance(item, Part):
            yield item._replace(read=functools.partial(_scored_entries, item.read))
        elif not (isinstance(item, Example) and is_unscored(item.text)):
            yield item


def read_corpus(paths: list[Path], options: ReadOptions) -> Parts:
    """`paths` are those that one pattern matches."""
    matches = CorpusPath(paths[0], options, is_one_of_many=len(paths) > 1)
    if options.picks_split and options.use == "train":
        paths = training_matches(paths, options.wants_labels)
    corpora = [matches.at(path) for path in paths]
    has_recordings = any(is_recording(x.path) or x.is_folder for x in corpora)
    stems = {x.path.with_suffix("") for x in corpora if is_recording(x.path)}
    for corpus in corpora:
        # A `*` over folders or recordings also matches a README, and the transcripts.
        path = corpus.path
        is_note = path.suffix.lower() in _NOTES and not corpus.is_folder
        is_beside = not is_recording(path) and any(
            path.with_name(stem) in stems for stem in stems_of(path.name)
        )
        if not ((has_recordings and is_note) or (is_beside and is_transcript(path, options))):
            yield from _scored(read_path(corpus))
