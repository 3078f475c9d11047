from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Option

from elocute.cli import decoding, options, transcripts
from elocute.runtime.lifetime import importing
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
    subtitle_width: transcripts.SubtitleWidth = None,
    subtitle_min_seconds: transcripts.SubtitleMinSeconds = None,
    root: options.Root = None,
    allow_commands: options.AllowCommands = False,
    overwrite: options.Overwrite = False,
) -> None:
    """Time the words of your own transcripts, and cut long recordings into utterances."""
    paths, settings = options.paths_and_settings(paths)
    kinds = options.subtitle_kinds(srt, vtt)
    limits = transcripts.cue_limits(kinds, subtitle_width, subtitle_min_seconds)
    chosen = decoding.options_of(context)
    chosen |= {f"subtitle_{name}": value for name, value in limits.items()}
    with importing():
        from elocute.api.align import align

    manifests = align(
        options.model_of(context, run),
        paths,
        out,
        max_seconds=max_seconds,
        max_wer=max_wer,
        subtitles=kinds,
        root=root,
        allow_commands=allow_commands,
        settings=settings,
        overwrite=overwrite,
        **chosen,
    )
    show("\n".join(map(str, manifests)))
