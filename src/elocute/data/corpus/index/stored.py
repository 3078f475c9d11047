"""An index as a file: a record for each example, a table of rows, a summary, and a footer.

The rows and the summary are checked when the file is opened, and a record when it is read.
"""

import hashlib
import json
import mmap
import struct
import zlib
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, NamedTuple, Self

import numpy as np

from elocute.data.cache.folder import note_use, report_damage
from elocute.data.corpus.watching import Notes
from elocute.data.example import Example, Problem
from elocute.runtime.credentials import hide

VERSION = 5  # raise it when this format changes, or what any reader makes of a file
ROW = np.dtype(
    [
        ("start", "<i8"),  # of the record
        ("size", "<u4"),
        ("checksum", "<u4"),
        ("seconds", "<f4"),
        ("speaker", "<u4"),  # a checksum; of the text, for synthetic speech
        ("language", "<u4"),  # a checksum of one of the summary's
        ("block", "<u8"),  # a digest of what is fetched along with it; 0 for a file of its own
        ("shard_bytes", "<u4"),  # its size in a shard on disk
        ("cached_bytes", "<u4"),  # or else the room that it takes in the cache
    ]
)
_FOOTER = struct.Struct("<QQQI")  # the sizes of the three pieces; a checksum of the last two
_Described = tuple[Example, float, tuple[int, int, int]]  # with its seconds, and a row's last three
_encode = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"), default=str).encode
_decode = json.JSONDecoder().decode


def name_checksum(name: str | None) -> int:
    """What stands for a speaker or a language in a row."""
    return zlib.crc32(ascii(name).encode())


@dataclass
class Summary(Notes):
    problems: list[Problem] = field(default_factory=list)
    formats: Counter[tuple[int, int]] = field(default_factory=Counter)  # sample rate and channels
    languages: list[str] = field(default_factory=list)  # that its examples name, sorted
    digest: str = ""  # of the rows, which have the records' checksums
    has_credentials: bool = False  # in its recordings' URLs. Such an index is not kept

    def add(self, other: Self) -> None:
        self.sources.update(other.sources)
        self.warnings += other.warnings
        self.problems += other.problems
        self.formats += other.formats
        self.languages = sorted({*self.languages, *other.languages})
        self.has_credentials |= other.has_credentials

    def to_bytes(self) -> bytes:
        # Sorted, since threads note the sources in any order.
        stored = vars(self) | {"formats": list(self.formats.items())}
        return json.dumps(stored, sort_keys=True).encode()

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        stored = json.loads(data)
        problems = list(map(Problem._make, stored["problems"]))
        formats = Counter({tuple(key): count for key, count in stored["formats"]})
        return cls(**stored | {"problems": problems, "formats": formats})


class IndexedPart(NamedTuple):
    """A run of examples, in memory."""

    records: bytes
    rows: np.ndarray
    summary: Summary

    @classmethod
    def of(cls, described: Iterable[_Described], summary: Summary) -> Self:
        records = bytearray()
        rows = []
        languages = set()
        for example, seconds, storage in described:
            record = _encode(example).encode(errors="surrogatepass")
            # A few synthetic voices say the same sentences, so the sentences are held out.
            group = example.text if example.is_synthetic else example.speaker
            names = name_checksum(group), name_checksum(example.language)
            rows.append((len(records), len(record), zlib.crc32(record), seconds, *names, *storage))
            records += record
            languages.add(example.language)
        summary.languages = sorted(filter(None, languages))
        return cls(bytes(records), np.array(rows, ROW), summary)


def write_index(file: BinaryIO, parts: Iterable[IndexedPart], summary: Summary) -> None:
    """Adds the parts' summaries to `summary`."""
    tables = []
    size = 0
    for part in parts:
        rows = part.rows.copy()
        rows["start"] += size
        tables.append(rows.tobytes())
        size += file.write(part.records)
        summary.add(part.summary)
    size += file.write(bytes(-size % ROW.itemsize))
    table = b"".join(tables)
    summary.digest = hashlib.sha256(table).hexdigest()
    text = summary.to_bytes()
    footer = _FOOTER.pack(size, len(table), len(text), zlib.crc32(text, zlib.crc32(table)))
    file.writelines([table, text, footer])


class Index:
    """It is mapped, so the processes of a machine share it, and it outlives its eviction."""

    def __init__(self, file: BinaryIO) -> None:
        """Raises ValueError if the file is damaged."""
        self._map = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        data = memoryview(self._map)
        footer = bytes(data[-_FOOTER.size :]).rjust(_FOOTER.size, b"\0")
        self._records_size, table_size, text_size, checksum = _FOOTER.unpack(footer)
        table_end = self._records_size + table_size
        is_whole = table_end + text_size + _FOOTER.size == len(data)
        if not is_whole or zlib.crc32(data[self._records_size : -_FOOTER.size]) != checksum:
            raise ValueError
        self.rows = np.frombuffer(data[self._records_size : table_end], ROW)
        self.summary = Summary.from_bytes(bytes(data[table_end : -_FOOTER.size]))

    @classmethod
    def at(cls, path: Path) -> Self | None:
        try:
            with path.open("rb") as file:
                note_use(file.fileno())
                return cls(file)
        except OSError:
            return None
        except ValueError:
            report_damage(path)
            return None

    def example(self, row: int) -> Example | None:
        """None if its record is damaged."""
        start, size, checksum, *_ = self.rows[row].item()
        record = self._map[start : start + size]
        if not record or zlib.crc32(record) != checksum:  # a row of zeros would pass
            return None
        example = Example(*_decode(record.decode(errors="surrogatepass")))
        if self.summary.has_credentials:
            return example._replace(audio=hide(example.audio, covers_neighbours=False))
        return example

    def as_part(self) -> IndexedPart | None:
        """None if any record is damaged."""
        places = self.rows[["start", "size", "checksum"]].tolist()
        if any(zlib.crc32(self._map[start : start + size]) != x for start, size, x in places):
            return None
        records = self._map[: int(self.rows["size"].sum())]
        return IndexedPart(records, self.rows.copy(), self.summary)

    def release(self) -> None:
        """Otherwise the pages that were read would count towards this process's memory."""
        self._map.madvise(mmap.MADV_DONTNEED)
