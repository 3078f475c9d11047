"""Looking into the cache, and clearing it."""

from collections.abc import Sequence
from typing import TypedDict

from elocute.data.cache import eviction
from elocute.data.cache.eviction import KINDS
from elocute.data.cache.folder import cache_root
from elocute.runtime.errors import ElocuteError, suggestion


class CacheUsage(TypedDict):
    """What `elocute cache --json` prints. Sizes are in bytes."""

    path: str
    limit: int
    bytes: dict[str, int]
    """Of each kind of entry."""


def cache(kinds: Sequence[str] = (), *, clear: bool = False) -> CacheUsage:
    """Returns the cache's `path`, its `limit`, and the `bytes` that each kind of entry takes.

    Args:
        kinds: only these, such as "features".
        clear: delete them first.
    """
    kinds = [kinds] if isinstance(kinds, str) else kinds or list(KINDS)
    if unknown := [kind for kind in kinds if kind not in KINDS]:
        raise ElocuteError(
            f"the cache holds nothing called {unknown[0]}.{suggestion(unknown[0], KINDS)} Its "
            f"kinds are {', '.join(KINDS)}."
        )
    root = cache_root()
    if clear:
        eviction.clear(root, kinds)
    sizes = {kind: sum(x.size for x in eviction.entries_in(root, [kind])) for kind in kinds}
    return {"path": str(root), "limit": eviction.size_limit(root), "bytes": sizes}
