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
    """Time the words of your own transcripts, and cut long recordings into utterances.

    The recording is recognised, and the result is matched with the text. Cuts fall at the longest
    pauses between words that were heard as written. Other words are aligned by force. A figure,
    such as 9169, takes the time of all the words that were heard in its place. The model must know
    the language well enough to get three words in a row right now and then.

    Three things go to the doubtful manifest beside --out: an utterance with more errors than
    --max-wer, one that stays too long, and a passage of five or more words that only the text or
    only the speech has. Such a passage has no word times, and is in no subtitle.

    The command fails if it keeps no more than a tenth of the words, or warns if there are under
    ten. A failure replaces no file. It writes only the doubtful manifest, if there is none yet.
    """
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
