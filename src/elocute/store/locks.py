"""Locks that end with their process, however it dies.

A job's is a POSIX record lock. `flock`, which the lock libraries use, is inherited by forked data
workers, and those outlive a killed trainer by some seconds and would keep its successor out.
"""

import contextlib
import errno
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from elocute.runtime.errors import ElocuteError
from elocute.runtime.messages import log

_TAKEN = (errno.EACCES, errno.EAGAIN)
# Record locks do not bind their own process, and closing any descriptor of the file drops them.
_held_here: set[Path] = set()


@contextlib.contextmanager
def locked(path: Path, refusal: str) -> Iterator[None]:
    path = path.resolve()
    if path in _held_here:
        raise ElocuteError(refusal)
    with path.open("ab") as file:
        try:
            os.lockf(file.fileno(), os.F_TLOCK, 0)
        except OSError as error:
            if error.errno in _TAKEN:
                raise ElocuteError(refusal) from None
            log.warning("%s cannot be locked (%s); start no second job there", path, error.strerror)
        _held_here.add(path)
        try:
            yield
        finally:
            _held_here.discard(path)


@contextlib.contextmanager
def in_turn(path: Path) -> Iterator[None]:
    """Waits for other threads and processes, for brief work that forks nothing. No file is left."""
    while True:
        with path.open("ab") as file:
            with contextlib.suppress(OSError):  # the file system has no locks
                fcntl.flock(file, fcntl.LOCK_EX)
            if not _is_named(file, path):  # the one before has removed it
                continue
            try:
                yield
            finally:
                path.unlink(missing_ok=True)
            return


def _is_named(file: BinaryIO, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(file.fileno()), path.stat())
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ESTALE):
            return False
        raise


def is_locked(path: Path) -> bool:
    if path.resolve() in _held_here:
        return True
    try:
        with path.open("rb") as file:
            os.lockf(file.fileno(), os.F_TEST, 0)
    except OSError as error:
        return error.errno in _TAKEN
    return False
