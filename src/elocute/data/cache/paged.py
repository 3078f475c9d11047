"""Bytes in the cache that are made when first read, and again if they are evicted or damaged.

Each page has a checksum, so a read checks no more than it needs. The last page holds the size.
"""

import contextlib
import io
import os
import struct
import zlib
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

from elocute.data.cache.folder import entry_lock, new_entry, note_use, report_damage
from elocute.io.inflating import BlockStream
from elocute.runtime.errors import DataUnavailable

Result = TypeVar("Result")
_PAGE = 2**15
_CHECKSUM = struct.Struct("<I")
_SIZE = struct.Struct("<Q")
_STRIDE = _PAGE + _CHECKSUM.size
_FOOTER_BYTES = _SIZE.size + _CHECKSUM.size


class _Damaged(Exception):
    pass


def _add_checksum(page: bytes, number: int) -> bytes:
    return page + _CHECKSUM.pack(zlib.crc32(page, number + 1))


def _verify(stored: memoryview, number: int) -> memoryview:
    page = stored[: -_CHECKSUM.size]
    if _CHECKSUM.pack(zlib.crc32(page, number + 1)) != stored[-_CHECKSUM.size :]:
        raise _Damaged
    return page


def _size(descriptor: int) -> int:
    end = os.fstat(descriptor).st_size
    footer = os.pread(descriptor, _FOOTER_BYTES, max(end - _FOOTER_BYTES, 0))
    if len(footer) < _FOOTER_BYTES:
        raise _Damaged
    return _SIZE.unpack(_verify(memoryview(footer), 0))[0]


def _range(descriptor: int, start: int, size: int) -> bytes:
    total = _size(descriptor)
    end = min(start + size, total)
    if end <= start:
        return b""
    first, last = start // _PAGE, (end - 1) // _PAGE
    stored_end = min((last + 1) * _PAGE, total) + (last + 1) * _CHECKSUM.size
    stored = memoryview(os.pread(descriptor, stored_end - first * _STRIDE, first * _STRIDE))
    pages = (
        _verify(stored[i * _STRIDE : (i + 1) * _STRIDE], first + i) for i in range(last - first + 1)
    )
    return b"".join(pages)[start - first * _PAGE : end - first * _PAGE]


class PagedEntry:
    def __init__(self, path: Path, make: Callable[[], Iterable[bytes]]) -> None:
        self.path = path
        self._make = make

    def size(self) -> int:
        return self._read_or_make(_size)

    def read(self, start: int = 0, size: int = 2**62) -> bytes:
        return self._read_or_make(lambda descriptor: _range(descriptor, start, size))

    def prefetch(self, start: int = 0, size: int = 0) -> None:
        self.size()

    def _with_file(self, read: Callable[[int], Result]) -> Result:
        with self.path.open("rb", buffering=0) as file:
            note_use(file.fileno())
            return read(file.fileno())

    def _read_or_make(self, read: Callable[[int], Result]) -> Result:
        with contextlib.suppress(FileNotFoundError, _Damaged):
            return self._with_file(read)
        with entry_lock(self.path):
            try:
                return self._with_file(read)  # another process may have made it meanwhile
            except _Damaged:
                report_damage(self.path)
            except FileNotFoundError:
                pass
            self._write()
        try:
            return self._with_file(read)
        except (FileNotFoundError, _Damaged):
            raise DataUnavailable(f"the cache entry {self.path} is lost as it is made") from None

    def _write(self) -> None:
        stream = io.BufferedReader(BlockStream(self._make()))
        size = 0
        with new_entry(self.path) as file:
            while page := stream.read(_PAGE):
                file.write(_add_checksum(page, size // _PAGE))
                size += len(page)
            file.write(_add_checksum(_SIZE.pack(size), 0))
