"""A file's bytes, read at random wherever they are: on disk, in an object store, or compressed."""

import functools
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Protocol

from elocute.data.cache.folder import Stamp, cache_path, stamp
from elocute.data.cache.paged import PagedEntry
from elocute.io.inflating import inflate
from elocute.io.urls import Url, is_url, path_or_url

BLOCK_BYTES = 2**23  # enough that a disk or a store spends its time reading, and not seeking
PLAIN = ""
DEFLATED = "z"
_remote_stamps: dict[str, Stamp] = {}


class Contents(Protocol):
    def size(self) -> int: ...

    def read(self, start: int, size: int) -> bytes: ...

    def prefetch(self, start: int, size: int) -> None:
        """Fetches the blocks around a range, so that reads there are quick."""


def fresh_stamp(file: str) -> Stamp:
    """Changes whenever the file does, even if a tool such as `rsync -t` sets its time back."""
    if not is_url(file):
        status = os.stat(file)  # noqa: PTH116 (it is asked for at every example)
        return file, status.st_size, status.st_mtime_ns + status.st_ctime_ns
    _remote_stamps[file] = stamp(file)
    return _remote_stamps[file]


def known_stamp(file: str) -> Stamp:
    """Asking an object store at every read would double the requests."""
    return _remote_stamps.get(file) or fresh_stamp(file)


def blocks_of(start: int, size: int) -> range:
    return range(start // BLOCK_BYTES, (start + max(size, 1) - 1) // BLOCK_BYTES + 1)


class _Local:
    def __init__(self, file: str) -> None:
        self._file = file

    def size(self) -> int:
        return stamp(self._file)[1]

    def read(self, start: int, size: int) -> bytes:
        descriptor = os.open(self._file, os.O_RDONLY)
        try:
            return os.pread(descriptor, size, start)
        finally:
            os.close(descriptor)

    def prefetch(self, start: int, size: int) -> None:
        """Into the system's page cache, which every worker and rank on this machine shares."""
        for block in blocks_of(start, size):
            self.read(block * BLOCK_BYTES, BLOCK_BYTES)


class _Remote:
    def __init__(self, url: str) -> None:
        self._url = Url(url)
        self._stamp = known_stamp(url)

    def size(self) -> int:
        return self._stamp[1]

    def _download(self, start: int, size: int) -> bytes:
        return self._url.read_range(start, max(min(size, self.size() - start), 0))

    def _block(self, number: int) -> PagedEntry:
        path = cache_path("downloads", self._stamp, BLOCK_BYTES, number)
        return PagedEntry(path, lambda: [self._download(number * BLOCK_BYTES, BLOCK_BYTES)])

    def read(self, start: int, size: int) -> bytes:
        blocks = {number * BLOCK_BYTES: self._block(number) for number in blocks_of(start, size)}
        if not all(block.path.exists() for block in blocks.values()):
            return self._download(start, size)
        return b"".join(
            block.read(max(start - first, 0), start + size - max(start, first))
            for first, block in blocks.items()
        )

    def prefetch(self, start: int, size: int) -> None:
        for number in blocks_of(start, size):
            self._block(number).prefetch()


def _inflated(path: Path) -> Iterator[bytes]:
    with path.open("rb") as packed:
        yield from inflate(packed, path)


def table_packing(group: int, column: int) -> str:
    """Stands for the recordings in one group of a table's rows, laid end to end."""
    return f"{group},{column}:"


def _table_recordings(path: Path, packing: str) -> list[bytes]:
    from elocute.data.formats.arrow import recordings_in_group  # pyarrow is slow to import

    return recordings_in_group(path, *map(int, packing.removesuffix(":").split(",")))


def contents_of(file: str, packing: str = PLAIN) -> Contents:
    """What is packed cannot be read at random, so it is unpacked into the cache."""
    if packing == PLAIN:
        return _Remote(file) if is_url(file) else _Local(file)
    unpack = (
        _inflated if packing == DEFLATED else functools.partial(_table_recordings, packing=packing)
    )
    entry = cache_path("inflated", "paged", known_stamp(file), packing)
    return PagedEntry(entry, lambda: unpack(path_or_url(file)))
