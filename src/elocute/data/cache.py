"""A folder for what is slow to derive from a corpus. Any of it may be deleted between jobs."""

import hashlib
import os
import zlib
from collections.abc import Iterator
from pathlib import Path

from elocute.errors import ElocuteError
from elocute.files import appearing_whole

_BLOCK = 2**20


def cache_path(kind: str, *key: object) -> Path:
    home = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    root = Path(os.environ.get("ELOCUTE_CACHE") or Path(home) / "elocute").absolute()
    digest = hashlib.sha256(ascii(key).encode()).hexdigest()
    return root / kind / digest[:2] / digest[2:32]


def stamp(path: Path | str) -> tuple[str, int, int]:
    """Changes when the file does."""
    status = Path(path).stat()
    return str(Path(path).resolve()), status.st_size, status.st_mtime_ns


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
    copy = cache_path("inflated", stamp(path))
    if not copy.exists():
        with appearing_whole(copy) as file:
            file.writelines(inflate(path))
    return copy
