"""A checked list of examples that lives on disk; memory holds a few bytes for each."""

import copy
import hashlib
import itertools
import marshal
import mmap
import struct
import tempfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np

from elocute.data import audio
from elocute.data.config import AudioDataConfig
from elocute.data.example import Example, Problem, Problems, normalize_text
from elocute.data.readers.base import read_corpus
from elocute.data.readers.entries import TEXT_KEYS, Entries, ReadOptions
from elocute.data.splitting import expect_some, held_out
from elocute.errors import ElocuteError

_PROBED_TOGETHER = 256
_MAX_REPEATS = 1000
_ROW = np.dtype(
    [
        ("start", "i8"),
        ("size", "u4"),
        ("source", "u4"),
        ("seconds", "f4"),
        ("speaker", "u4"),  # a checksum
        ("text", "u4"),  # a checksum
    ]
)
_PACKED_ROW = struct.Struct("=qIIfII")
_EXAMPLES_BETWEEN_RELEASES = 2**14


class _Probed(NamedTuple):
    example: Example
    seconds: float
    audio_format: tuple[int, int] | None  # the sample rate and channels, if the file was opened


def _probe(entry: Example | Problem) -> _Probed | Problem:
    if isinstance(entry, Problem):
        return entry
    try:
        seconds, rate, channels = audio.probe(entry.audio, entry.offset, entry.duration)
    except ElocuteError as error:
        return Problem(entry.origin, str(error))
    return _Probed(entry, seconds, (rate, channels))


def _probe_all(entries: Entries, open_first: int) -> Iterator[_Probed | Problem]:
    def uses_listed_duration(number: int, entry: Example | Problem) -> bool:
        return number >= open_first and bool(getattr(entry, "listed_seconds", None))

    numbered = enumerate(entries)
    with ThreadPoolExecutor(4) as pool:  # hides the latency of network file systems
        while chunk := list(itertools.islice(numbered, _PROBED_TOGETHER)):
            to_open = [entry for number, entry in chunk if not uses_listed_duration(number, entry)]
            probed = pool.map(_probe, to_open)
            for number, entry in chunk:
                if isinstance(entry, Example) and uses_listed_duration(number, entry):
                    yield _Probed(entry, entry.listed_seconds or 0.0, None)
                else:
                    yield next(probed)


class Corpus:
    def __init__(
        self,
        paths: Iterable[Path],
        config: AudioDataConfig | None = None,
        text_keys: tuple[str, ...] = TEXT_KEYS,
        on_problem: Callable[[Problem], None] | None = None,
    ) -> None:
        """Without `on_problem`, raises with all that is wrong with the entries and their audio."""
        paths = list(paths)
        config = config or AudioDataConfig()
        problems = Problems()
        self.config = config
        options = ReadOptions(config.root, config.allow_commands, text_keys)
        self.formats: Counter[tuple[int, int]] = Counter()  # of sample rate and channels
        rows = bytearray()
        with tempfile.TemporaryFile() as spool:
            for source, path in enumerate(paths):
                for item in _probe_all(read_corpus(path, options), config.open_first):
                    if isinstance(item, Problem):
                        (on_problem or problems.add)(item)
                        continue
                    example, seconds, audio_format = item
                    text = normalize_text(example.text, config.lowercase, config.strip_punctuation)
                    record = marshal.dumps(tuple(example._replace(text=text)))
                    sums = zlib.crc32(ascii(example.speaker).encode()), zlib.crc32(text.encode())
                    rows += _PACKED_ROW.pack(spool.tell(), len(record), source, seconds, *sums)
                    spool.write(record)
                    if audio_format:
                        self.formats[audio_format] += 1
            problems.raise_any()
            if not rows and not on_problem:
                raise ElocuteError(f"{', '.join(map(str, paths))}: no utterances are listed")
            spool.write(b"\0")  # an empty file cannot be mapped
            spool.flush()
            self._records = mmap.mmap(spool.fileno(), 0, access=mmap.ACCESS_READ)
        self._rows = np.frombuffer(rows, _ROW)

    @property
    def seconds(self) -> np.ndarray:
        return self._rows["seconds"]

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: int) -> Example:
        start, size, *_ = self._rows[index].item()
        return Example(*marshal.loads(self._records[start : start + size]))

    def __iter__(self) -> Iterator[Example]:
        for index in range(len(self)):
            yield self[index]
            if (index + 1) % _EXAMPLES_BETWEEN_RELEASES == 0:
                # Otherwise the pages that were read would count towards this process's memory.
                self._records.madvise(mmap.MADV_DONTNEED)

    def __str__(self) -> str:
        minutes = float(self.seconds.sum(dtype=np.float64)) / 60
        length = f"{minutes:.1f} min" if minutes < 120 else f"{minutes / 60:,.1f} h"
        return f"{len(self):,} utterances, {length}"

    def select(self, chosen: np.ndarray) -> "Corpus":
        """The examples at some indices, or under a mask."""
        subset = copy.copy(self)
        subset._rows = self._rows[chosen]
        return subset

    def sample(self, most: int) -> "Corpus":
        """Up to `most` examples, spread evenly."""
        return self.select(np.linspace(0, len(self) - 1, min(most, len(self))).astype(np.int64))

    def split(self, fraction: float) -> tuple["Corpus", "Corpus"]:
        """The rest, and about `fraction` held out."""
        chosen = held_out(self._rows["speaker"], fraction)
        return self.select(~chosen), self.select(chosen)

    def weighted(self, weights: list[float]) -> np.ndarray:
        """Indices in which each source has its weight. None is left out, so some are repeated."""
        by_source = [np.flatnonzero(self._rows["source"] == i) for i in range(len(weights))]
        sources = list(zip(by_source, weights, strict=True))
        total = max(len(indices) / weight for indices, weight in sources)
        if total * sum(weights) > _MAX_REPEATS * len(self):
            raise ElocuteError(
                f"data.weights would make an epoch over {_MAX_REPEATS:,} times the data; raise "
                "the largest corpus's weight"
            )
        repeated = []
        for indices, weight in sources:
            count = round(total * weight) if len(indices) else 0
            repeated.append(indices[np.arange(count) * len(indices) // max(count, 1)])
        return np.concatenate(repeated)

    def fingerprint(self) -> str:
        """Changes with the transcripts, their order or the audio's lengths, but not with paths."""
        return hashlib.sha256(self.seconds.tobytes() + self._rows["text"].tobytes()).hexdigest()


def read_corpora(
    config: AudioDataConfig, text_keys: tuple[str, ...] = TEXT_KEYS
) -> tuple[Corpus, Corpus]:
    """The training set, and the validation set, which may be empty."""
    corpus = Corpus(config.training_paths(), config, text_keys)
    if config.valid:
        return corpus, Corpus(config.valid, config, text_keys)
    return corpus.split(config.valid_fraction)


def read_scored(
    config: AudioDataConfig, paths: list[Path], text_keys: tuple[str, ...] = TEXT_KEYS
) -> Corpus:
    """The corpus at `paths` or, without any, the run's validation set."""
    paths = config.scored_paths(paths)
    if paths:
        return Corpus(paths, config, text_keys)
    _, valid = read_corpora(config, text_keys)
    return expect_some(valid)
