from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from elocute.errors import ElocuteError
from elocute.files import write_result


def command(
    recipe: Annotated[str, Argument(metavar="RECIPE", help="See `elocute recipes`.")],
    out: Annotated[
        Path | None, Option(metavar="FILE", help="A new file to write. [default: stdout]")
    ] = None,
) -> None:
    """Write a short, commented config to edit."""
    if out and out.exists():
        raise ElocuteError(f"{out} exists already; name a new file")
    from elocute.run.template import init

    text = init(recipe)
    if out:
        write_result(out, text)
    else:
        print(text, end="")
