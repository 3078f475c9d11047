from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Context, Option

from elocute.cli import options
from elocute.runtime.lifetime import importing
from elocute.runtime.messages import show


def command(
    context: Context,
    paths: Annotated[
        list[Path],
        Argument(
            metavar="TEXT_OR_CORPUS...",
            help="Text with a sentence on each line, or speech corpora and any data.KEY=VALUE.",
        ),
    ],
    out: Annotated[Path, Option(metavar="FILE", help="The ARPA file to write.")],
    model: Annotated[
        str | None, Option("--model", metavar="MODEL", help="The recogniser that it is for.")
    ] = None,
    order: Annotated[
        int | None, Option(min=1, help="The longest n-gram. [default: 4 words, or 6 tokens]")
    ] = None,
    prune: Annotated[
        int, Option(min=0, help="Leave out 3-grams and longer that occur no more often than this.")
    ] = 0,
    units: Annotated[
        Literal["auto", "words", "tokens"],
        Option(help="auto is tokens if the recogniser has word pieces."),
    ] = "auto",
    root: options.Root = None,
    allow_commands: options.AllowCommands = False,
    task: options.TaskName = None,
    overwrite: options.Overwrite = False,
    plugins: options.Plugins = None,
) -> None:
    """Build an n-gram language model, for --lm."""
    with importing():
        from elocute.api.lm import lm

    paths, settings = options.paths_and_settings(paths)
    written = lm(
        paths,
        out,
        model=options.model_of(context, model) if model else None,
        order=order,
        prune=prune,
        units=units,
        root=root,
        allow_commands=allow_commands,
        settings=settings,
        overwrite=overwrite,
    )
    show(written)
