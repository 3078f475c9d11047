"""Writing files that appear whole or not at all, and that outlast a power cut.

Work in progress is in a scratch file or folder, which is locked while its writer lives. So the next
writer can tell what a killed one has left, and removes it.
"""

import contextlib
import fcntl
import glob
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

_TAG = "[0-9a-f]" * 32  # so that no file of the user's matches
_SUFFIX = ".partial"


def _lock(file: BinaryIO, may_wait: bool) -> bool:
    try:
        fcntl.flock(file, fcntl.LOCK_EX | (0 if may_wait else fcntl.LOCK_NB))
    except OSError:  # it is taken, or the file system has no locks
        return False
    return True


def sweep(folder: Path, prefix: str = "") -> None:
    for path in folder.glob(f"{glob.escape(prefix)}*{_TAG}{_SUFFIX}"):
        with contextlib.suppress(OSError), path.open("r+b") as file:
            if _lock(file, may_wait=False):
                shutil.rmtree(path.with_suffix(""), ignore_errors=True)
                path.unlink()


@contextlib.contextmanager
def scratch_file(folder: Path, prefix: str) -> Iterator[BinaryIO]:
    """A new file, which is removed at the end unless it has been renamed."""
    folder.mkdir(parents=True, exist_ok=True)
    sweep(folder, prefix)
    while True:
        path = folder / f"{prefix}{uuid.uuid4().hex}{_SUFFIX}"
        try:
            with path.open("wb") as file:
                _lock(file, may_wait=True)
                if path.exists():  # or else a sweep came before the lock
                    yield file
                    return
        finally:
            path.unlink(missing_ok=True)


@contextlib.contextmanager
def scratch_folder(parent: Path, prefix: str) -> Iterator[Path]:
    with scratch_file(parent, prefix) as lock:
        folder = Path(lock.name).with_suffix("")
        folder.mkdir()
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)


@contextlib.contextmanager
def naming_errors(path: Path) -> Iterator[None]:
    """Adds the path to an OSError: a failed write, unlike a failed open, names no file."""
    try:
        yield
    except OSError as error:
        error.filename = error.filename or str(path)
        raise


def write_lines(path: Path, lines: Iterable[str]) -> None:
    with naming_errors(path):
        path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")


def write_synced(path: Path, blocks: Iterable[bytes | memoryview]) -> None:
    with naming_errors(path), path.open("wb") as file:
        file.writelines(blocks)
        file.flush()
        os.fsync(file.fileno())


def sync_folder(path: Path) -> None:
    """Makes a rename in the folder outlast a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        with naming_errors(path):
            os.fsync(descriptor)
    finally:
        os.close(descriptor)


def sync_files(folder: Path) -> None:
    """Makes the files in a folder outlast a power cut, however they were written."""
    for path in folder.iterdir():
        if path.is_file() and not path.name.startswith("."):  # closing a lock would release it
            with naming_errors(path), path.open("rb") as file:
                os.fsync(file.fileno())
    sync_folder(folder)


def write_atomically(path: Path, data: bytes | str) -> None:
    with atomic_write(path) as file:
        file.write(data.encode(errors="backslashreplace") if isinstance(data, str) else data)
    sync_folder(path.parent)


@contextlib.contextmanager
def atomic_write(path: Path, scratch: Path | None = None) -> Iterator[BinaryIO]:
    """A file to write, which gets its name at the end. Several processes may race to make it.

    Until then it is in the folder `scratch`, or else beside `path`.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    prefix = "" if scratch else f".{path.name}."
    with naming_errors(path), scratch_file(scratch or path.parent, prefix) as file:
        yield file
        file.flush()
        os.fsync(file.fileno())
        Path(file.name).replace(path)
