"""A folder for what is slow to derive from a corpus. Any of it may be deleted between jobs."""

import contextlib
import functools
import hashlib
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

from elocute.errors import ElocuteError
from elocute.files import appearing_whole, expand_home
from elocute.inflating import inflate
from elocute.messages import log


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


def stamp(path: Path | str) -> tuple[str, int, int]:
    """Changes when the file at this absolute path does. It is asked for at every example."""
    status = os.stat(path)  # noqa: PTH116
    return str(path), status.st_size, status.st_mtime_ns


def new_entry(path: Path) -> contextlib.AbstractContextManager[BinaryIO]:
    """Unfinished entries share one folder, so that leftovers are quick to find."""
    return appearing_whole(path, cache_root() / "unfinished")


def report_damage(path: Path | str) -> None:
    log.warning("the cache entry %s is damaged, and is made anew", path)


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


def inflated_copy(path: Path) -> Path:
    """Compressed shards cannot be read at random, so each is inflated once."""
    with path.open("rb") as packed:
        copy = cache_path("inflated", stamp(path.resolve()))
        return kept_file(copy, lambda file: file.writelines(inflate(packed, path)))
