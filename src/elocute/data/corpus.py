"""A checked list of examples that lives on disk; memory holds a few bytes for each."""

import copy
import hashlib
import itertools
import json
import mmap
import tempfile
import zlib
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from elocute.data import audio
from elocute.data.example import Example, Problem
from elocute.data.manifest import read_manifest
from elocute.errors import ElocuteError, listing

_PROBED_TOGETHER = 256
_MIN_SPEAKERS_TO_SPLIT = 10
_Probed = tuple[Example, float, int, int]


def _probe(entry: Example | Problem) -> _Probed | Problem:
    if isinstance(entry, Problem):
        return entry
    try:
        return entry, *audio.probe(entry.audio, entry.offset, entry.duration)
    except ElocuteError as error:
        return Problem(entry.origin, str(error))


def _probe_all(entries: Iterator[Example | Problem]) -> Iterator[_Probed | Problem]:
    with ThreadPoolExecutor(4) as pool:  # hides the latency of network file systems
        while chunk := list(itertools.islice(entries, _PROBED_TOGETHER)):
            yield from pool.map(_probe, chunk)


class Corpus:
    def __init__(self, paths: Iterable[Path]) -> None:
        """Reads every line and opens every audio file; raises with all that is wrong with them."""
        paths = list(paths)
        self.formats: Counter[tuple[int, int]] = Counter()  # of sample rate and channels
        starts, seconds, speakers = array("q"), array("f"), array("I")
        problems: list[str] = []
        problem_count = 0
        with tempfile.TemporaryFile() as spool:
            for item in _probe_all(itertools.chain.from_iterable(map(read_manifest, paths))):
                if isinstance(item, Problem):
                    problem_count += 1
                    problems += [str(item)] if len(problems) < 10 else []
                    continue
                example, length, rate, channels = item
                starts.append(spool.tell())
                seconds.append(length)
                speakers.append(zlib.crc32(ascii(example.speaker).encode()))
                self.formats[rate, channels] += 1
                spool.write(json.dumps(example).encode() + b"\n")
            if problem_count == 1:
                raise ElocuteError(problems[0])
            if problem_count:
                found = listing(problems, problem_count)
                raise ElocuteError(f"{problem_count:,} entries cannot be used:{found}")
            if not starts:
                raise ElocuteError(f"{', '.join(map(str, paths))}: no utterances are listed")
            spool.flush()
            self._records = mmap.mmap(spool.fileno(), 0, access=mmap.ACCESS_READ)
        self._starts, self._speakers = np.asarray(starts), np.asarray(speakers)
        self.seconds = np.asarray(seconds)

    def __len__(self) -> int:
        return len(self._starts)

    def __getitem__(self, index: int) -> Example:
        start = int(self._starts[index])
        return Example(*json.loads(self._records[start : self._records.find(b"\n", start)]))

    def __iter__(self) -> Iterator[Example]:
        return (self[index] for index in range(len(self)))

    def __str__(self) -> str:
        minutes = float(self.seconds.sum(dtype=np.float64)) / 60
        length = f"{minutes:.1f} min" if minutes < 120 else f"{minutes / 60:,.1f} h"
        return f"{len(self):,} utterances, {length}"

    def select(self, chosen: np.ndarray) -> "Corpus":
        """The examples at some indices, or under a mask."""
        subset = copy.copy(self)
        subset._starts, subset._speakers = self._starts[chosen], self._speakers[chosen]
        subset.seconds = self.seconds[chosen]
        return subset

    def sample(self, most: int) -> "Corpus":
        """Up to `most` examples, spread evenly."""
        return self.select(np.linspace(0, len(self) - 1, min(most, len(self))).astype(np.int64))

    def split(self, share: float) -> tuple["Corpus", "Corpus"]:
        """The rest, and about `share` held out: as whole speakers where there are enough.

        The seed plays no part, so that runs on one corpus are validated alike.
        """
        wanted = max(round(share * len(self)), 1) if share and len(self) > 1 else 0
        wanted = min(wanted, len(self) - 1)
        generator = np.random.default_rng(0)
        speakers, counts = np.unique(self._speakers, return_counts=True)
        order = generator.permutation(np.flatnonzero(counts <= 2 * wanted))
        totals = counts[order].cumsum()
        if len(speakers) >= _MIN_SPEAKERS_TO_SPLIT and len(order) and totals[-1] > wanted:
            last = min(int(totals.searchsorted(wanted)), len(speakers) - 2)
            held_out = np.isin(self._speakers, speakers[order[: last + 1]])
        else:
            held_out = generator.permutation(len(self)) < wanted
        return self.select(~held_out), self.select(held_out)

    def fingerprint(self) -> str:
        """Changes with the transcripts, their order or the audio's lengths, but not with paths."""
        digest = hashlib.sha256(self.seconds.tobytes())
        for example in self:
            digest.update(f"{example.text}\n".encode())
        return digest.hexdigest()
