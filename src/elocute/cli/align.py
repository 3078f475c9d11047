from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from elocute.cli import options
from elocute.runtime.messages import show


def command(
    context: Context,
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
    srt: options.Srt = False,
    vtt: options.Vtt = False,
    vad: options.Vad = None,
    head: options.Head = None,
    language: options.Language = None,
    root: options.Root = None,
    allow_commands: options.AllowCommands = False,
    task: options.TaskName = None,
    device: options.Device = "auto",
    overwrite: options.Overwrite = False,
    plugins: options.Plugins = None,
) -> None:
    """Time the words of your own transcripts, and cut long recordings into utterances."""
    from elocute.api.align import align

    paths, settings = options.paths_and_settings(paths)
    manifests = align(
        options.model_of(context, run),
        paths,
        out,
        max_seconds=max_seconds,
        max_wer=max_wer,
        subtitles=["srt"] * srt + ["vtt"] * vtt,
        root=root,
        allow_commands=allow_commands,
        settings=settings,
        overwrite=overwrite,
        **options.decoding_of(context),
    )
    show("\n".join(map(str, manifests)))
