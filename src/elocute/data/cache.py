"""A folder for what is slow to derive from a corpus. Any of it may be deleted between jobs."""

import contextlib
import fcntl
import functools
import hashlib
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

from elocute.data.eviction import UNFINISHED, account_for
from elocute.errors import ElocuteError
from elocute.files import appearing_whole, expand_home
from elocute.messages import PASSING, log
from elocute.urls import Url, is_url

Stamp = tuple[str, int, int]
_USE_NOTED_EVERY_SECONDS = 30


def cache_root() -> Path:
    if chosen := os.environ.get("ELOCUTE_CACHE"):
        return Path(chosen).absolute()
    return _usual_root(os.environ.get("XDG_CACHE_HOME") or str(expand_home("~/.cache")))


@functools.cache
def _usual_root(caches: str) -> Path:
    """A container's user may have no home, or one that cannot be written."""
    root = Path(caches) / "elocute"
    with contextlib.suppress(OSError):
        if not caches.startswith("~"):
            root.mkdir(parents=True, exist_ok=True)
            if os.access(root, os.W_OK):
                return root.absolute()
    root = Path(tempfile.gettempdir()) / f"elocute-cache-{os.getuid()}"
    root.mkdir(mode=0o700, exist_ok=True)
    if root.is_symlink() or root.stat().st_uid != os.getuid():
        raise ElocuteError(f"{root} is another user's; set ELOCUTE_CACHE to a folder of yours")
    return root


def digest(*key: object) -> str:
    return hashlib.sha256(ascii(key).encode()).hexdigest()[:32]


def cache_path(kind: str, *key: object) -> Path:
    return cache_root() / kind / digest(*key)


def stamp(path: Path | str) -> Stamp:
    """Changes when the file at this absolute path does. It is asked for at every example."""
    name = str(path)
    status = Url(name).stat() if is_url(name) else os.stat(name)  # noqa: PTH116
    return name, status.st_size, status.st_mtime_ns


@contextlib.contextmanager
def new_entry(path: Path) -> Iterator[BinaryIO]:
    """Unfinished entries share one folder, so that leftovers are quick to find."""
    root = cache_root()
    is_ours = path.is_relative_to(root)
    with appearing_whole(path, root / UNFINISHED if is_ours else None) as file:
        yield file
        size = file.tell()
    if is_ours:
        account_for(root, path, size)


def note_use(descriptor: int) -> None:
    """Keeps an entry from being evicted soon. Many mounts do not record reads by themselves."""
    status = os.fstat(descriptor)
    if time.time() - status.st_atime > _USE_NOTED_EVERY_SECONDS:
        with contextlib.suppress(OSError):  # it may be another user's
            os.utime(descriptor, ns=(time.time_ns(), status.st_mtime_ns))


@contextlib.contextmanager
def only_maker(path: Path) -> Iterator[None]:
    """Waits for any other process that is making this entry. Without locks, both make it."""
    lock = cache_root() / UNFINISHED / f"{path.name}.lock"
    lock.parent.mkdir(parents=True, exist_ok=True)
    with lock.open("ab") as file:
        with contextlib.suppress(OSError):
            fcntl.flock(file, fcntl.LOCK_EX)
        try:
            yield
        finally:
            with contextlib.suppress(OSError):
                fcntl.flock(file, fcntl.LOCK_UN)  # a forked worker may share the descriptor
                lock.unlink()


def report_damage(path: Path | str) -> None:
    log.warning("the cache entry %s is damaged, and is made anew", path, extra=PASSING)


def checksum_of(path: Path) -> str | None:
    try:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return None


def kept_file(path: Path, write: Callable[[BinaryIO], object]) -> Path:
    """The entry at `path`. It is written if it is missing, or does not match its checksum."""
    record = path.with_suffix(".sha256")
    if record.exists() and (checksum := checksum_of(path)):
        if record.read_bytes() == checksum.encode():
            return path
        report_damage(path)
    with new_entry(path) as file:
        write(file)
        file.flush()
        with new_entry(record) as sums:
            sums.write(str(checksum_of(Path(file.name))).encode())
    return path
