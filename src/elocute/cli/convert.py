from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from elocute.cli.options import Overrides


def command(
    source: Annotated[
        str, Argument(metavar="SOURCE", help="A checkpoint, a folder or a hub name.")
    ],
    out: Annotated[Path, Option(metavar="RUN", help="The run to make.")],
    overrides: Overrides = None,
    model_config: Annotated[
        Path | None,
        Option("--model_config", metavar="YAML", help="The model YAML of an MLPerf checkpoint."),
    ] = None,
) -> None:
    """Turn another program's checkpoint into a run."""
    from elocute.jobs.converting import convert

    print(convert(source, out, overrides or [], model_config))
