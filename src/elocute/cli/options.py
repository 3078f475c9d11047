"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from elocute.recipes import RECIPES

Recipe = Annotated[
    str,
    Argument(metavar="RECIPE_OR_YAML", help=f"A YAML file, or one of: {', '.join(RECIPES)}."),
]
Overrides = Annotated[
    list[str] | None,
    Argument(metavar="[KEY=VALUE]...", help="Settings, such as data.train=train.jsonl."),
]
Run = Annotated[Path, Argument(metavar="RUN", help="A run's folder.")]
Json = Annotated[bool, Option("--json", help="Write JSON to stdout.")]
Device = Annotated[str, Option(help="auto, cpu, cuda, cuda:1, ...")]
Checkpoint = Annotated[str, Option(help="last, best, or a step.")]
Average = Annotated[int, Option(min=1, help="Average this many of the last or best checkpoints.")]
TaskName = Annotated[str | None, Option(help="Which task's model, if the run has several.")]
