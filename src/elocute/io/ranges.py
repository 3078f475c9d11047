"""A file object over anything that can give a range of its bytes."""

import io
import os
from collections.abc import Callable
from typing import Any

ReadRange = Callable[[int, int], bytes]  # a start and a size; fewer bytes come only at the end


class RangeFile(io.RawIOBase):
    """`size` bytes from `start` on. It reads no more than it is asked for."""

    def __init__(self, read_range: ReadRange, size: int, start: int = 0) -> None:
        self._read_range = read_range
        self._size = size
        self._start = start
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        origin = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}[whence]
        self._position = max(origin + offset, 0)
        return self._position

    def tell(self) -> int:
        return self._position

    def read(self, size: int | None = -1) -> bytes:
        left = self._size - self._position
        size = left if size is None or size < 0 else min(size, left)
        data = self._read_range(self._start + self._position, size) if size > 0 else b""
        self._position += len(data)
        return data

    def readall(self) -> bytes:
        return self.read()

    def readinto(self, buffer: Any) -> int:
        data = self.read(len(buffer))
        buffer[: len(data)] = data
        return len(data)
