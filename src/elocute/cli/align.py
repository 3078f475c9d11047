from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from elocute.cli import options
from elocute.messages import show


def command(
    run: options.Model,
    paths: Annotated[
        list[Path],
        Argument(
            metavar="PATH...",
            help="Long recordings with their transcripts, and any data.KEY=VALUE.",
        ),
    ],
    out: Annotated[Path, Option(metavar="FILE", help="The manifest to write.")],
    max_seconds: Annotated[float, Option(min=1, help="The longest utterance.")] = 15,
    max_wer: Annotated[
        float, Option(min=0, help="Set aside what the model hears with more errors than this.")
    ] = 0.5,
    root: options.Root = None,
    allow_commands: options.AllowCommands = False,
    task: options.TaskName = None,
    device: options.Device = "auto",
    plugins: options.Plugins = None,
) -> None:
    """Cut long transcribed recordings into utterances, with a recogniser's help."""
    from elocute.run.aligning import align
    from elocute.run.loading import load

    paths, settings = options.paths_and_settings(paths)
    model = load(run, device=device, task=task)
    manifests = align(
        model,
        paths,
        out,
        max_seconds=max_seconds,
        max_wer=max_wer,
        root=root,
        allow_commands=allow_commands,
        settings=settings,
    )
    show("\n".join(map(str, manifests)))
