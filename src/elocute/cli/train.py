from pathlib import Path
from typing import Annotated

from typer import Option

from elocute.cli.options import Overrides, Recipe


def command(
    recipe: Recipe,
    out: Annotated[Path, Option(metavar="RUN", help="The run's folder.")],
    overrides: Overrides = None,
) -> None:
    """Train a model. The same command again resumes."""
    from elocute.jobs.configs import resolve

    config, provenance = resolve(recipe, overrides or ())  # a typo need not wait for torch

    from elocute.engine.run_folder import RunFolder
    from elocute.jobs.training import run_training

    run_training(config, provenance, RunFolder(out))
