"""Files in an object store, as paths that can be listed and read."""

import functools
import io
import os
import re
import stat
import time
import zlib
from collections.abc import Callable, Generator
from pathlib import Path, PosixPath
from typing import Any, Self, TypeVar

from elocute.errors import DataUnavailable, ElocuteError, gist, import_extra
from elocute.ranges import RangeFile

Result = TypeVar("Result")
HUB_DATASET = "datasets"  # a scheme of our own, which names no file
# pathlib makes one slash of two.
_URL = re.compile(rf"(s3|gs|gcs|az|abfs|hf|https?|{HUB_DATASET}):/+(.*)", re.DOTALL)
_PAUSES = (0.05, 0.2, 1, 3)  # seconds between tries
_BUFFER_BYTES = 2**20
_VERSION_KEYS = ("ETag", "etag", "generation", "blob_id", "LastModified", "mtime")


def is_url(name: str) -> bool:
    return name[:1] != "/" and bool(_URL.match(name))


@functools.cache
def _file_system(scheme: str, process: int) -> Any:
    """A forked process makes its own, and keeps its parent's: closing that would cut them both."""
    fsspec = import_extra("fsspec", "remote", f"Reading {scheme}://")
    try:
        return fsspec.filesystem(scheme, use_listings_cache=False)
    except ImportError as error:
        cure = "pip install 'elocute[remote]'" if scheme == "s3" else gist(error)
        raise ElocuteError(f"reading {scheme}:// needs another package: {cure}") from None


class Url(PosixPath):
    """Only what the corpus readers ask of a path is supported."""

    def __str__(self) -> str:
        return super().__str__().replace(":/", "://", 1)

    @property
    def scheme(self) -> str:
        return self.parts[0].removesuffix(":")

    def _persisting(self, request: Callable[[Any], Result]) -> Result:
        system = _file_system(self.scheme, os.getpid())
        for pause in (*_PAUSES, 0):
            try:
                return request(system)
            except FileNotFoundError:
                raise FileNotFoundError(2, "there is no such file", str(self)) from None
            except Exception as error:  # each store's client has classes of its own
                reason = gist(error)
                if isinstance(error, PermissionError) or "credentials" in reason.lower():
                    raise DataUnavailable(
                        f"{self} cannot be read ({reason}); check the store's credentials"
                    ) from None
                time.sleep(pause)
        raise DataUnavailable(f"{self} cannot be read ({reason})")

    def _named(self, name: str) -> Self:
        return type(self)(name if is_url(name) else f"{self.scheme}://{name}")

    def absolute(self) -> Self:
        return self

    def resolve(self, strict: bool = False) -> Self:
        return self

    def stat(self, **_: Any) -> Any:
        """The time stands for the object's version."""
        info = self._persisting(lambda system: system.info(str(self)))
        mode = stat.S_IFDIR if info["type"] == "directory" else stat.S_IFREG
        version = zlib.crc32(ascii([info.get(key) for key in _VERSION_KEYS]).encode())
        fields = mode, 0, 0, 1, 0, 0, info["size"] or 0, 0, 0, 0
        return os.stat_result(fields, {"st_mtime_ns": version})

    def _mode(self) -> int:
        try:
            return 0 if self.scheme == HUB_DATASET else self.stat().st_mode
        except FileNotFoundError:
            return 0

    def exists(self, **_: Any) -> bool:
        return self.scheme == HUB_DATASET or bool(self._mode())

    def is_dir(self, **_: Any) -> bool:
        return stat.S_ISDIR(self._mode())

    def is_file(self, **_: Any) -> bool:
        return stat.S_ISREG(self._mode())

    def iterdir(self) -> Generator[Self, None, None]:
        yield from map(self._named, self._persisting(lambda x: x.ls(str(self), detail=False)))

    def files_below(self) -> list[Self]:
        return list(map(self._named, self._persisting(lambda system: system.find(str(self)))))

    def matches(self) -> list[Self]:
        return list(map(self._named, self._persisting(lambda system: system.glob(str(self)))))

    def read_range(self, start: int, size: int) -> bytes:
        """The range must lie within the file."""

        def request(system: Any) -> bytes:
            data = system.cat_file(str(self), start=start, end=start + size)
            if len(data) != size:
                raise OSError(f"{len(data):,} bytes came, of {size:,}")
            return data

        return self._persisting(request) if size else b""

    def open(self, mode: str = "rb", *_: Any, **__: Any) -> Any:
        if mode != "rb":
            raise ElocuteError(f"{self} is in an object store; give a file on this machine")
        return io.BufferedReader(RangeFile(self.read_range, self.stat().st_size), _BUFFER_BYTES)


def path_or_url(name: str | Path) -> Path:
    return Url(name) if is_url(str(name)) else Path(name)
