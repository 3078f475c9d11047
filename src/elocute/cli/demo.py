from pathlib import Path
from typing import Annotated

from typer import Option

from elocute.cli import options
from elocute.runtime.lifetime import importing


def command(
    out: Annotated[Path, Option(metavar="RUN", help="The run's folder.")] = Path("runs/demo"),
    overwrite: options.Overwrite = False,
) -> None:
    """Train and score a recogniser on synthetic speech, in a few minutes."""
    with importing():
        from elocute.api.demo import demo

    demo(out, overwrite=overwrite)
