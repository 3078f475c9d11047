from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from elocute.files import write_result


def command(
    runs: Annotated[list[Path], Argument(metavar="RUN...", help="Runs to show side by side.")],
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Where to write. [default: first RUN/report.html]")
    ] = None,
) -> None:
    """Write one self-contained HTML page about some runs."""
    from elocute.engine.run_folder import RunFolder
    from elocute.report.page import render

    page = render([RunFolder(run) for run in runs])
    out = out or runs[0] / "report.html"
    write_result(out, page)
    print(out)
