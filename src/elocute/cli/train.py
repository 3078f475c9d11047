import time
from pathlib import Path
from typing import Annotated

from typer import Option

from elocute.cli import options
from elocute.cli.arguments import check_corpora
from elocute.runtime.lifetime import importing


def command(
    recipe: options.Recipe,
    out: Annotated[Path, Option(metavar="RUN", help="The run's folder.")],
    overrides: options.Overrides = None,
    overwrite: Annotated[
        bool,
        Option(
            "--overwrite",
            help="If the folder is no run yet, replace its files that have a run's names.",
        ),
    ] = False,
    plugins: options.Plugins = None,
) -> None:
    """Train a model. The same command again resumes."""
    started = time.monotonic()  # train.minutes counts the imports too
    from elocute.run.resolve.drafting import draft_of

    draft = draft_of(recipe, overrides or ())
    if not out.exists():
        check_corpora(draft)
    with importing():
        from elocute.run.launch import run_training
        from elocute.store.folder import RunFolder

    run_training(draft, RunFolder(out), started=started, overwrite=overwrite)
