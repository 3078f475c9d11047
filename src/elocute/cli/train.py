from pathlib import Path
from typing import Annotated

from typer import Option

from elocute.cli import options


def command(
    recipe: options.Recipe,
    out: Annotated[Path, Option(metavar="RUN", help="The run's folder.")],
    overrides: options.Overrides = None,
    plugins: options.Plugins = None,
) -> None:
    """Train a model. The same command again resumes."""
    from elocute.run.training import train

    train(recipe, *(overrides or ()), out=out)
