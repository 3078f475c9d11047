from pathlib import Path
from typing import Annotated

from typer import Option

from elocute.cli import options
from elocute.runtime.lifetime import importing
from elocute.runtime.messages import show


def command(
    recipe: options.Recipe,
    search: Annotated[
        list[str],
        Option(metavar="KEY=VALUES", help="A key to search: 0..0.3, log:1e-4..1e-2 or a,b,c."),
    ],
    out: Annotated[Path, Option(metavar="DIR", help="The study's folder; each trial is a run.")],
    overrides: options.Overrides = None,
    trials: Annotated[int, Option(min=1, help="Trials in all.")] = 20,
    overwrite: options.Overwrite = False,
    plugins: options.Plugins = None,
) -> None:
    """Search config keys for the best score. The same command again resumes.

    Each trial is a run, trial-NNN, and its result is its best train.metric. After three trials, one
    that falls behind the median at the same step is pruned. best.yaml is the winner's config. If
    reporting_job names an evaluator, one is started for each trial. It needs the tune extra
    (Optuna).
    """
    with importing():
        from elocute.api.tune import tune

    best = tune(
        recipe, *(overrides or ()), search=search, trials=trials, out=out, overwrite=overwrite
    )
    show(f"Best: {best.run}, with {best.metric} {best.value:.4g}: {' '.join(best.settings)}")
