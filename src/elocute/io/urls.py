"""Files in an object store, as paths that can be listed and read."""

import functools
import io
import os
import re
import stat
import time
import uuid
import zlib
from collections.abc import Callable, Generator
from pathlib import Path, PosixPath
from typing import Any, Self, TypeVar

from elocute.io.ranges import RangeFile
from elocute.runtime.credentials import (
    addresses,
    hidden,
    is_stand_in,
    note_accepted,
    redacted,
    revealed,
)
from elocute.runtime.errors import DataUnavailable, ElocuteError, gist, import_extra

Result = TypeVar("Result")
HUB_DATASET = "datasets"  # a scheme of our own, which names no file
# pathlib makes one slash of two.
_URL = re.compile(rf"(s3|gs|gcs|az|abfs|hf|https?|{HUB_DATASET}):/+(.*)", re.DOTALL)
_PAUSES = (0.05, 0.2, 1, 3)  # seconds between tries
_BUFFER_BYTES = 2**20
_UNAUTHORIZED, _FORBIDDEN = 401, 403
_VERSION_KEYS = ("ETag", "etag", "generation", "blob_id", "LastModified", "mtime")
_HTTP_VERSION_KEYS = ("Last-Modified", "Content-MD5", "Digest")
_THIS_JOB = uuid.uuid4().hex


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


class _Forbidden(DataUnavailable):
    """Many web servers also say so of a file that they do not have."""


def _status(error: Exception) -> int | None:
    """fsspec reports a web server's refusal as a missing file, with the status in its cause."""
    return getattr(error, "status", None) or getattr(error.__cause__, "status", None)


def _is_refusal(error: Exception) -> bool:
    if isinstance(error, PermissionError) or _status(error) in (_UNAUTHORIZED, _FORBIDDEN):
        return True
    return not isinstance(error, FileNotFoundError) and "credentials" in str(error).lower()


def _reason(error: Exception) -> str:
    if status := _status(error):
        return f"the server answers {status}"
    return gist(Exception(redacted(str(error)) or type(error).__name__))


class Url(PosixPath):
    """Only what the corpus readers ask of a path is supported. `path_or_url` makes one."""

    def __str__(self) -> str:
        return super().__str__().replace(":/", "://", 1)

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process of this job needs the credentials too."""
        return path_or_url, (revealed(str(self)),)

    @property
    def scheme(self) -> str:
        return self.parts[0].removesuffix(":")

    def _requested(self, request: Callable[[Any, str], Result]) -> Result:
        if not (choices := addresses(str(self))):
            raise ElocuteError(
                f"{self} needs a password or a token, which is never stored. Give the whole URL "
                "again: as data.train=URL or data.valid=URL to train, as --data URL to score, or "
                "as data.root=URL for a manifest's recordings"
            )
        system = _file_system(self.scheme, os.getpid())
        errors = []
        for address in choices:
            try:
                result = request(system, address)
            except Exception as error:
                errors.append(error)
                continue
            if errors:
                note_accepted(str(self), address)
            return result
        raise min(errors, key=_is_refusal)  # where the credentials were good, it tells more

    def _persisting(self, request: Callable[[Any, str], Result]) -> Result:
        """`request` takes a file system, and this URL with its credentials."""
        for pause in (*_PAUSES, 0):
            try:
                return self._requested(request)
            except ElocuteError:
                raise
            except Exception as error:  # each store's client has classes of its own
                reason = _reason(error)
                if _is_refusal(error):
                    kind = _Forbidden if _status(error) == _FORBIDDEN else DataUnavailable
                    raise kind(
                        f"{self} cannot be read ({reason}); check the store's credentials, or "
                        "renew the URL's"
                    ) from None
                if isinstance(error, FileNotFoundError):
                    raise FileNotFoundError(2, "there is no such file", str(self)) from None
                time.sleep(pause)
        raise DataUnavailable(f"{self} cannot be read ({reason})")

    def _named(self, name: str) -> Self:
        """A file that a listing of this one names, and that therefore shares its credentials."""
        url = name if is_url(name) else f"{self.scheme}://{name}"
        if is_stand_in(str(self)):
            host = self.parts[1].partition("@")[2]
            if "?" not in url:
                url = re.sub(
                    rf"://([^/]*@)?{re.escape(host)}/", f"://{self.parts[1]}/", url, count=1
                )
        return type(self)(hidden(url, covers_neighbours=False))

    def absolute(self) -> Self:
        return self

    def resolve(self, strict: bool = False) -> Self:
        return self

    def stat(self, **_: Any) -> Any:
        """The time stands for the object's version."""
        if self.scheme == HUB_DATASET:
            raise FileNotFoundError(2, "it names no file", str(self))
        info = self._persisting(lambda system, url: system.info(url))
        mode = stat.S_IFDIR if info["type"] == "directory" else stat.S_IFREG
        versions = [info.get(key) for key in _VERSION_KEYS]
        if self.scheme.startswith("http") and not any(versions):
            # What a server gives no version of may have changed since the last job.
            versions = [info[key] for key in _HTTP_VERSION_KEYS if key in info] or [_THIS_JOB]
        version = zlib.crc32(ascii(versions).encode())
        fields = mode, 0, 0, 1, 0, 0, info["size"] or 0, 0, 0, 0
        return os.stat_result(fields, {"st_mtime_ns": version})

    def _mode(self) -> int:
        try:
            return self.stat().st_mode
        except FileNotFoundError:
            return 0
        except _Forbidden:
            if revealed(str(self)) != str(self):  # it was given with credentials of its own
                raise
            return 0

    def exists(self, **_: Any) -> bool:
        return self.scheme == HUB_DATASET or bool(self._mode())

    def is_dir(self, **_: Any) -> bool:
        return stat.S_ISDIR(self._mode())

    def is_file(self, **_: Any) -> bool:
        return stat.S_ISREG(self._mode())

    def iterdir(self) -> Generator[Self, None, None]:
        yield from map(self._named, self._persisting(lambda x, url: x.ls(url, detail=False)))

    def files_below(self) -> list[Self]:
        return list(map(self._named, self._persisting(lambda system, url: system.find(url))))

    def matches(self) -> list[Self]:
        return list(map(self._named, self._persisting(lambda system, url: system.glob(url))))

    def read_range(self, start: int, size: int) -> bytes:
        """The range must lie within the file."""
        options = {"cache_type": "none"} if self.scheme == "hf" else {}  # or it reads 5 MB ahead

        def request(system: Any, url: str) -> bytes:
            data = system.cat_file(url, start=start, end=start + size, **options)
            if len(data) != size:
                raise OSError(f"{len(data):,} bytes came, of {size:,}")
            return data

        return self._persisting(request) if size else b""

    def open(self, mode: str = "rb", *_: Any, **__: Any) -> Any:
        if mode != "rb":
            raise ElocuteError(f"{self} is in an object store; give a file on this machine")
        return io.BufferedReader(RangeFile(self.read_range, self.stat().st_size), _BUFFER_BYTES)


def path_or_url(name: str | Path) -> Path:
    """A URL's credentials are set aside, so that the result is fit to store and to show."""
    return Url(hidden(str(name))) if is_url(str(name)) else Path(name)
