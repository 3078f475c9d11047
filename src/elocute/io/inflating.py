"""Reading gzip and zlib files, with a limit on how far one may grow.

`gzip` would not do: it cannot read the bare zlib streams that TFRecord files may be.
"""

import io
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

from elocute.runtime.errors import ElocuteError

GZIP_START = b"\x1f\x8b"
_BLOCK = 2**16
_FREE_BYTES = 2**26
_HIGHEST_RATIO = 250  # text and audio shrink far less, and deflate's own limit is about 1,000


def check_growth(path: Path, packed: int, unpacked: int) -> None:
    if unpacked > _FREE_BYTES + _HIGHEST_RATIO * packed:
        raise ElocuteError(
            f"{path} unpacks to over {_HIGHEST_RATIO} times its size, which real data does not; "
            "if you trust it, unpack it yourself"
        )


def inflate(file: BinaryIO, path: Path) -> Iterator[bytes]:
    """The blocks of a file that holds one stream or several."""
    data = file.read(_BLOCK)
    packed = unpacked = 0
    while data:
        inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)
        while not inflater.eof:
            data = data or file.read(_BLOCK)
            try:
                block = inflater.decompress(data, _BLOCK)
                if not data and not block:
                    raise zlib.error("it ends early")
            except zlib.error as error:
                raise ElocuteError(f"{path} is damaged ({error}); copy it again") from None
            rest = inflater.unused_data if inflater.eof else inflater.unconsumed_tail
            packed += len(data) - len(rest)
            unpacked += len(block)
            check_growth(path, packed, unpacked)
            data = rest
            yield block
        data = data.lstrip(b"\0")  # streams may be padded
        while not data and (more := file.read(_BLOCK)):
            data = more.lstrip(b"\0")


class BlockStream(io.RawIOBase):
    def __init__(self, blocks: Iterable[bytes]) -> None:
        self._blocks = filter(None, blocks)
        self._held = memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._held = self._held or memoryview(next(self._blocks, b""))
        count = min(len(buffer), len(self._held))
        buffer[:count] = self._held[:count]
        self._held = self._held[count:]
        return count


def open_inflated(file: BinaryIO, path: Path) -> io.BufferedReader:
    return io.BufferedReader(BlockStream(inflate(file, path)))
