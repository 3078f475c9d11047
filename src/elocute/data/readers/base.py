"""What a corpus reader is, and finding the one for a path."""

import functools
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from elocute.components import READERS
from elocute.data.audio import files_under, recordings_among
from elocute.data.readers.entries import Entries, ReadOptions
from elocute.errors import ElocuteError
from elocute.files import expand_pattern
from elocute.registry import Registry


@dataclass
class CorpusPath:
    """A file or a folder that exists, and that may hold a corpus."""

    path: Path
    """The file or folder."""
    options: ReadOptions

    @functools.cached_property
    def files(self) -> list[Path]:
        """All that are under a folder; none for a file. The readers share one listing."""
        return files_under(self.path) if self.path.is_dir() else []


class Reader:
    """Reads one layout of speech corpus. Users' readers are asked before the built-in ones."""

    registry: ClassVar[Registry] = READERS

    def recognizes(self, corpus: CorpusPath) -> bool:
        """Whether `corpus.path` is in this layout."""
        raise NotImplementedError

    def read(self, corpus: CorpusPath) -> Entries:
        """Yields an `Example` for each utterance, and a `Problem` for each entry that is broken."""
        raise NotImplementedError


def read_path(path: Path, options: ReadOptions) -> Entries:
    corpus = CorpusPath(path.absolute() if path.is_dir() else path, options)
    for kind in READERS.in_order_of_trial():
        reader = kind()
        if reader.recognizes(corpus):
            return reader.read(corpus)
    if not recordings_among(corpus.files):
        missing = "recordings and no manifest"
    elif options.wants_labels:
        missing = "subfolder for each class"
    else:
        missing = ".txt or .srt beside its recordings"
    raise ElocuteError(f"{corpus.path} has no {missing}")


def read_corpus(pattern: Path, options: ReadOptions) -> Entries:
    for path in expand_pattern(pattern):
        yield from read_path(path, options)
