from typing import Annotated

from typer import Argument, Option

from elocute.cli import options
from elocute.messages import show, show_json


def _size(count: int) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:,.1f} MB"


def command(
    kinds: Annotated[
        list[str] | None, Argument(metavar="[KIND]...", help="Only these, such as features.")
    ] = None,
    clear: Annotated[bool, Option("--clear", help="Delete them.")] = False,
    as_json: options.Json = False,
) -> None:
    """Show what the cache holds, or clear it."""
    from elocute.data import eviction
    from elocute.data.cache import cache_root

    root = cache_root()
    descriptions = eviction.described(kinds)
    if clear:
        eviction.clear(root, descriptions)
    sizes = {kind: sum(x.size for x in eviction.entries_in(root, [kind])) for kind in descriptions}
    limit = eviction.size_limit(root)
    if as_json:
        show_json({"path": str(root), "limit": limit, "bytes": sizes})
        return
    show(f"{root}: {_size(sum(sizes.values()))}; the limit is {_size(limit)}")
    for kind, size in sizes.items():
        remark = " (never evicted)" if kind in eviction.KEPT else ""
        show(f"  {kind:10}{_size(size):>12}  {descriptions[kind]}{remark}")
