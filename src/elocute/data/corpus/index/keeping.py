"""Where indexes are kept, and with them what is slow to work out from one."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path

from elocute import __version__
from elocute.data.cache.folder import cache_path
from elocute.data.cache.keys import cache_key
from elocute.data.cache.paged import PagedEntry

_shared_folders: list[Path] = []


@contextlib.contextmanager
def shared_through(folder: Path) -> Iterator[None]:
    """For several machines, each of which may have a cache of its own."""
    _shared_folders.append(folder)
    try:
        yield
    finally:
        _shared_folders.pop()


def index_path(*key: object) -> Path:
    if _shared_folders:
        return _shared_folders[-1] / cache_key(*key)
    return cache_path("index", *key)


def remembered(key: object, compute: Callable[[], bytes]) -> bytes:
    return PagedEntry(index_path("remembered", __version__, key), lambda: [compute()]).read()
