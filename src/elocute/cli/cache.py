from typing import Annotated

from typer import Argument, Option

from elocute.cli import options
from elocute.runtime.messages import show, show_json, size_text


def command(
    kinds: Annotated[
        list[str] | None, Argument(metavar="[KIND]...", help="Only these, such as features.")
    ] = None,
    clear: Annotated[bool, Option("--clear", help="Delete them.")] = False,
    as_json: options.Json = False,
) -> None:
    """Show what the cache holds, or clear it.

    ELOCUTE_CACHE names its folder: by default ~/.cache/elocute, or without a writable home,
    elocute-cache-UID in the temporary folder. In a folder that holds other files, the cache is
    elocute-cache-UID within it. It evicts and clears only its own entries, and only you can read
    them, since an index holds transcripts.

    ELOCUTE_CACHE_LIMIT, such as 500GB, is its limit: by default 100 GB, or a quarter of the disk if
    that is less. Over it, the entries that were used longest ago are evicted, except those used in
    the last minute. An entry that is missing, or fails its checksum, is made again, and no result
    changes.

    The output of commands, cuts that Lhotse has loaded, and examples from memory are never evicted,
    since a running job could not make them again. They do not count towards the limit. Clear them
    only between jobs.
    """
    from elocute.api.cache import cache
    from elocute.data.cache.eviction import KEPT, KINDS

    usage = cache(kinds or (), clear=clear)
    if as_json:
        show_json(usage)
        return
    total = sum(usage["bytes"].values())
    show(f"{usage['path']}: {size_text(total)}; the limit is {size_text(usage['limit'])}")
    for kind, size in usage["bytes"].items():
        remark = " (never evicted)" if kind in KEPT else ""
        show(f"  {kind:10}{size_text(size):>12}  {KINDS[kind]}{remark}")
