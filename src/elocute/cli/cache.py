from typing import Annotated

from typer import Argument, Option

from elocute.cli import options
from elocute.runtime.messages import show, show_json


def command(
    kinds: Annotated[
        list[str] | None, Argument(metavar="[KIND]...", help="Only these, such as features.")
    ] = None,
    clear: Annotated[bool, Option("--clear", help="Delete them.")] = False,
    as_json: options.Json = False,
) -> None:
    """Show what the cache holds, or clear it."""
    from elocute.api.cache import cache, describe

    facts = cache(kinds or (), clear=clear)
    if as_json:
        show_json(facts)
    else:
        show(describe(facts))
