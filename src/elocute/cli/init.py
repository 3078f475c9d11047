from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from elocute.cli import options
from elocute.io.outputs import write_output
from elocute.runtime.lifetime import importing


def command(
    recipe: Annotated[str, Argument(metavar="RECIPE", help="See `elocute recipes`.")],
    out: Annotated[
        Path | None, Option(metavar="FILE", help="The file to write. [default: stdout]")
    ] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Write a short, commented config to edit."""
    with importing():
        from elocute.api.init import init

    text = init(recipe)
    if out:
        write_output(out, text, overwrite=overwrite)
    else:
        print(text, end="")
