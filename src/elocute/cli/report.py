from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def command(
    runs: Annotated[list[Path], Argument(metavar="RUN...", help="Runs to show side by side.")],
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Where to write. [default: first RUN/report.html]")
    ] = None,
    audio: Annotated[bool, Option(help="Put the sound of the worst examples in it.")] = True,
) -> None:
    """Write one self-contained HTML page about some runs."""
    from elocute.run.report.page import report

    print(report(runs, out, audio=audio))
