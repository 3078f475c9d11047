"""Looking into the cache, and clearing it."""

from collections.abc import Sequence
from typing import Any

from elocute.data.cache import eviction
from elocute.data.cache.folder import cache_root
from elocute.runtime.errors import ElocuteError, suggestion

_KINDS = eviction.EVICTED | eviction.KEPT


def cache(kinds: Sequence[str] = (), *, clear: bool = False) -> dict[str, Any]:
    """Returns the cache's `path`, its `limit`, and the `bytes` that each kind of entry takes.

    Args:
        kinds: only these, such as "features".
        clear: delete them first.
    """
    kinds = [kinds] if isinstance(kinds, str) else kinds or list(_KINDS)
    if unknown := [kind for kind in kinds if kind not in _KINDS]:
        raise ElocuteError(
            f"the cache holds nothing called {unknown[0]}.{suggestion(unknown[0], _KINDS)} Its "
            f"kinds are {', '.join(_KINDS)}."
        )
    root = cache_root()
    if clear:
        eviction.clear(root, kinds)
    sizes = {kind: sum(x.size for x in eviction.entries_in(root, [kind])) for kind in kinds}
    return {"path": str(root), "limit": eviction.size_limit(root), "bytes": sizes}


def _size(count: int) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:,.1f} MB"


def describe(facts: dict[str, Any]) -> str:
    sizes = facts["bytes"]
    lines = [f"{facts['path']}: {_size(sum(sizes.values()))}; the limit is {_size(facts['limit'])}"]
    for kind, size in sizes.items():
        remark = " (never evicted)" if kind in eviction.KEPT else ""
        lines.append(f"  {kind:10}{_size(size):>12}  {_KINDS[kind]}{remark}")
    return "\n".join(lines)
