"""Files and folders for work in progress. Those that a kill leaves are removed by the next writer.

Each is locked while its writer lives, which tells a leftover from the work of another process.
"""

import contextlib
import fcntl
import glob
import shutil
import uuid
from collections.abc import Iterator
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
