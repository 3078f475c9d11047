from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from elocute.cli import options
from elocute.runtime.messages import show


def command(
    runs: Annotated[list[Path], Argument(metavar="RUN...", help="Runs to show side by side.")],
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Where to write. [default: first RUN/report.html]")
    ] = None,
    audio: Annotated[bool, Option(help="Put the sound of the worst examples in it.")] = False,
    examples: Annotated[bool, Option(help="Show the text of the worst examples.")] = True,
    overwrite: options.Overwrite = False,
) -> None:
    """Write one self-contained HTML page about some runs.

    It has each run's outcome and curves, the time spent waiting for data, the differences between
    the configs, the evaluations and comparisons, and the worst examples with their errors marked.
    It needs no network. It names files without their folders, and lists no hot words. With --audio
    it plays up to 30 s of each example; the sound is inside the page, unless the recording is at a
    URL.
    """
    from elocute.api.report import report

    show(report(runs, out, audio=audio, examples=examples, overwrite=overwrite))
