"""A folder for what is slow to derive from a corpus. Any of it may be deleted between jobs."""

import hashlib
import os
import zlib
from collections.abc import Iterator
from pathlib import Path

from elocute.errors import ElocuteError
from elocute.files import appearing_whole

_BLOCK = 2**20


def cache_root() -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(os.environ.get("ELOCUTE_CACHE") or Path(home) / "elocute").absolute()


def digest(*key: object) -> str:
    return hashlib.sha256(ascii(key).encode()).hexdigest()[:32]


def cache_path(kind: str, *key: object) -> Path:
    return cache_root() / kind / digest(*key)


def stamp(path: Path | str) -> tuple[str, int, int]:
    """Changes when the file at this absolute path does. It is asked for at every example."""
    status = os.stat(path)  # noqa: PTH116
    return str(path), status.st_size, status.st_mtime_ns


def inflate(path: Path) -> Iterator[bytes]:
    """The blocks of a gzip or zlib file, which may hold several streams."""
    with path.open("rb") as file:
        data = file.read(_BLOCK)
        while data:
            inflater = zlib.decompressobj(zlib.MAX_WBITS | 32)
            try:
                while not inflater.eof:
                    data = data or file.read(_BLOCK)
                    block = inflater.decompress(data, _BLOCK)
                    if not data and not block:
                        raise zlib.error("it ends early")
                    yield block
                    data = inflater.unconsumed_tail
            except zlib.error as error:
                raise ElocuteError(f"{path} is damaged ({error}); copy it again") from None
            data = inflater.unused_data or file.read(_BLOCK)


def inflated_copy(path: Path) -> Path:
    """Compressed shards cannot be read at random, so each is inflated once."""
    copy = cache_path("inflated", stamp(path.resolve()))
    if not copy.exists():
        with appearing_whole(copy) as file:
            file.writelines(inflate(path))
    return copy
