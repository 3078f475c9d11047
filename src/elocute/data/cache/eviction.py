"""What the cache holds, and keeping that under its limit."""

import contextlib
import fcntl
import os
import re
import shutil
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from pydantic import ByteSize, TypeAdapter, ValidationError

from elocute.io.writing import sweep
from elocute.runtime.errors import ElocuteError

UNFINISHED = "unfinished"
# A job makes these again when it misses them, so they may go at any time.
EVICTED = {
    "index": "lists of utterances",
    "features": "features, with data.cache=true",
    "text": "tokenised text",
    "decoded": "long recordings that can only be read from their start",
    "inflated": "the contents of compressed shards and Parquet files",
    "downloads": "parts of shards in an object store",
    "ngrams": "the tables of ARPA files",
    "int8": "published models' weights, quantised",
}
# A job could not go on without these.
KEPT = {
    "commands": "the output of commands in Kaldi and Lhotse corpora",
    "rendered": "Lhotse's mixed and transformed cuts",
    "examples": "examples that were given in memory",
}
KINDS = EVICTED | KEPT
LEDGER = "bytes"  # a running total, which spares each write a walk through the cache
# Entries are named by digests. Whatever else lies among them is the user's.
_ENTRY = re.compile(
    r"(audio/[0-9a-f]{2}/)?[0-9a-f]{32}(\.\w+)?"  # in any kind's folder
    r"|[0-9a-f]{32}/[0-9a-f]{2}/[0-9a-f]{30}"  # features
)
_FOLDER = re.compile(r"(audio|[0-9a-f]{32})(/[0-9a-f]{2})?")
_DEFAULT_LIMIT = 100 * 10**9
_LEFT_FULL = 0.8  # of the limit, after evicting
_IN_USE_SECONDS = 60


class Entry(NamedTuple):
    last_used: float
    size: int
    path: str


def size_limit(root: Path) -> int:
    if not (text := os.environ.get("ELOCUTE_CACHE_LIMIT")):
        disk = next(folder for folder in (root, *root.parents) if folder.exists())
        return min(_DEFAULT_LIMIT, shutil.disk_usage(disk).total // 4)
    with contextlib.suppress(ValidationError):
        if not text.strip().isdecimal():  # nobody means 50 bytes
            return int(TypeAdapter(ByteSize).validate_python(text))
    raise ElocuteError(f"ELOCUTE_CACHE_LIMIT is {text!r}; write a size with its unit, as 50GB")


def entries_in(root: Path, kinds: Iterable[str]) -> Iterator[Entry]:
    for kind in kinds:
        top = f"{root / kind}/"
        for folder, _, names in os.walk(top):
            for path in (os.path.join(folder, name) for name in names):  # noqa: PTH118
                if not _ENTRY.fullmatch(path.removeprefix(top)):
                    continue
                with contextlib.suppress(OSError):  # another process may be evicting too
                    status = os.stat(path)  # noqa: PTH116
                    yield Entry(max(status.st_atime, status.st_mtime), status.st_size, path)


def _evict(root: Path, limit: int) -> int:
    """Removes what was used longest ago. Returns the total for the ledger."""
    entries = sorted(entries_in(root, EVICTED))
    total = sum(entry.size for entry in entries)
    if total <= limit:
        return total
    for entry in entries:
        if total <= _LEFT_FULL * limit or entry.last_used > time.time() - _IN_USE_SECONDS:
            break
        with contextlib.suppress(OSError):
            Path(entry.path).unlink()
            total -= entry.size
    # If what is in use fills the cache, the next walk should still wait for some more writes.
    return min(total, int(_LEFT_FULL * limit))


def account_for(root: Path, entry: Path, size: int) -> None:
    if entry.relative_to(root).parts[0] not in EVICTED:
        return
    limit = size_limit(root)
    with contextlib.suppress(OSError), (root / LEDGER).open("a+", errors="replace") as ledger:
        with contextlib.suppress(OSError):
            fcntl.lockf(ledger, fcntl.LOCK_EX)
        ledger.seek(0)
        known = ledger.read().strip()
        total = int(known) + size if known.isdecimal() else None
        if total is None or total > limit:
            total = _evict(root, limit)
        ledger.truncate(0)
        ledger.write(str(total))


def clear(root: Path, kinds: Iterable[str]) -> None:
    for kind in kinds:
        for entry in entries_in(root, [kind]):
            Path(entry.path).unlink(missing_ok=True)
        top = f"{root / kind}/"
        for folder, _, _ in os.walk(top, topdown=False):
            if folder == top or _FOLDER.fullmatch(folder.removeprefix(top)):
                with contextlib.suppress(OSError):  # it holds a file of the user's
                    Path(folder).rmdir()
    sweep(root / UNFINISHED)
    (root / LEDGER).unlink(missing_ok=True)
