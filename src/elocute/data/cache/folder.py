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

from elocute.data.cache.eviction import KINDS, LEDGER, UNFINISHED, account_for
from elocute.data.cache.keys import cache_key
from elocute.io.paths import expand_home
from elocute.io.writing import atomic_write
from elocute.runtime.errors import ElocuteError
from elocute.runtime.messages import PASSING, log

_USE_NOTED_EVERY_SECONDS = 30
_MARK = ".elocute-cache"
_FOLDERS = (*KINDS, UNFINISHED)
_PRIVATE = 0o700  # an index holds transcripts


def cache_root() -> Path:
    if chosen := os.environ.get("ELOCUTE_CACHE"):
        return _chosen_root(expand_home(chosen).absolute())
    return _usual_root(os.environ.get("XDG_CACHE_HOME") or str(expand_home("~/.cache")))


def _own_folder_in(shared: Path) -> Path:
    return shared / f"elocute-cache-{os.getuid()}"


def _make_private(root: Path) -> Path:
    root.mkdir(_PRIVATE, exist_ok=True)
    if root.is_symlink() or root.stat().st_uid != os.getuid():
        raise ElocuteError(f"{root} is another user's; set ELOCUTE_CACHE to a folder of yours")
    return root


def _is_only_a_cache(folder: Path) -> bool:
    """Whether it is this user's cache already, or is empty."""
    if _own_folder_in(folder).exists():
        return False
    names = {path.name for path in folder.iterdir()}
    sign = next((name for name in (_MARK, UNFINISHED) if name in names), None)
    if not sign:
        return not names
    is_mine = (folder / sign).stat().st_uid == os.getuid()
    return is_mine and (sign == _MARK or names <= {*_FOLDERS, LEDGER})


@functools.cache
def _chosen_root(folder: Path) -> Path:
    """In a folder that has other files, such as /scratch/me, the cache makes one of its own."""
    with contextlib.suppress(OSError):  # a write will say what is wrong with it
        folder.mkdir(_PRIVATE, parents=True, exist_ok=True)
        if not _is_only_a_cache(folder):
            return _make_private(_own_folder_in(folder))
        if not (folder / _MARK).exists():
            (folder / _MARK).touch()
            for name in _FOLDERS:  # an earlier release left them open to all
                if (folder / name).is_dir():
                    (folder / name).chmod(_PRIVATE)
    return folder


@functools.cache
def _usual_root(caches: str) -> Path:
    """A container's user may have no home, or one that cannot be written."""
    root = Path(caches) / "elocute"
    with contextlib.suppress(OSError):
        if not caches.startswith("~"):
            root.mkdir(_PRIVATE, parents=True, exist_ok=True)
            if os.access(root, os.W_OK):
                with contextlib.suppress(OSError):  # a mount may have no modes
                    root.chmod(_PRIVATE)
                return root.absolute()
    return _make_private(_own_folder_in(Path(tempfile.gettempdir())))


def _make_folder(name: str) -> None:
    """Private, since ELOCUTE_CACHE itself keeps the mode that its owner gave it."""
    (cache_root() / name).mkdir(_PRIVATE, parents=True, exist_ok=True)


def cache_path(kind: str, *inputs: object) -> Path:
    return cache_root() / kind / cache_key(*inputs)


@contextlib.contextmanager
def new_entry(path: Path) -> Iterator[BinaryIO]:
    """Unfinished entries share one folder, so that leftovers are quick to find."""
    root = cache_root()
    if not path.is_relative_to(root):  # an index that machines share through the run's folder
        with atomic_write(path) as file:
            yield file
        return
    _make_folder(UNFINISHED)
    _make_folder(path.relative_to(root).parts[0])
    with atomic_write(path, root / UNFINISHED) as file:
        with contextlib.suppress(OSError):
            os.fchmod(file.fileno(), 0o600)
        yield file
        size = file.tell()
    account_for(root, path, size)


def note_use(descriptor: int) -> None:
    """Keeps an entry from being evicted soon. Many mounts do not record reads by themselves."""
    status = os.fstat(descriptor)
    if time.time() - status.st_atime > _USE_NOTED_EVERY_SECONDS:
        with contextlib.suppress(OSError):  # it may be another user's
            os.utime(descriptor, ns=(time.time_ns(), status.st_mtime_ns))


@contextlib.contextmanager
def entry_lock(path: Path) -> Iterator[None]:
    """Waits for any other process that is making this entry. Without locks, both make it."""
    lock = cache_root() / UNFINISHED / f"{path.name}.lock"
    _make_folder(UNFINISHED)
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


def cached_file(path: Path, write: Callable[[BinaryIO], object]) -> Path:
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


def shared_file(path: Path, write: Callable[[BinaryIO], object]) -> Path:
    """As `cached_file`, for an entry that is costly to make: one process makes it for all."""
    with entry_lock(path), cached_file(path, write).open("rb") as file:
        note_use(file.fileno())
    return path
