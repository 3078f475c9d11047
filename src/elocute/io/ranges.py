"""A file object over anything that can give a range of its bytes."""

import os
from collections.abc import Callable

from fsspec.spec import AbstractBufferedFile


class RangeFile(AbstractBufferedFile):
    """`read_range` takes a start and a size. It is asked for no more than is read."""

    __hash__ = object.__hash__  # fsspec's asks a file system, and this has none

    def __init__(self, read_range: Callable[[int, int], bytes], size: int) -> None:
        self._read_range = read_range
        super().__init__(fs=None, path="", size=size, cache_type="none")

    def _fetch_range(self, start: int, end: int) -> bytes:
        return self._read_range(start, min(end, self.size) - start)

    def seek(self, loc: int, whence: int = os.SEEK_SET) -> int:
        """Decoders look for tags before the start of a short file, and cannot take an error."""
        try:
            return super().seek(loc, whence)
        except ValueError:
            return super().seek(0)
