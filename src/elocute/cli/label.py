from pathlib import Path
from typing import Annotated

from typer import Context, Option

from elocute.cli import decoding, options, transcripts
from elocute.runtime.lifetime import importing
from elocute.runtime.messages import show

_USUAL = "[default: %s, if neither limit is given]"


def command(
    context: Context,
    run: options.Model,
    audio: options.Recordings,
    out: Annotated[Path, Option(metavar="MANIFEST", help="What to write, or to go on with.")],
    min_confidence: Annotated[
        float | None,
        Option(min=0, max=1, help=f"Set aside an utterance whose mean is less. {_USUAL % 0.7}"),
    ] = None,
    min_word_confidence: Annotated[
        float | None,
        Option(min=0, max=1, help=f"Set aside one whose weakest word has less. {_USUAL % 0.2}"),
    ] = None,
    max_seconds: Annotated[float, Option(min=1, help="The longest utterance.")] = 15,
    channel: options.Channel = None,
    speakers: transcripts.Speakers = None,
    overwrite: Annotated[
        bool,
        Option("--overwrite", help="Start again if --out is not label's, or is another model's."),
    ] = False,
) -> None:
    """Turn unlabelled recordings into a manifest of model-labelled utterances."""
    from elocute.speech.speakers.source import check_speakers

    chosen = decoding.options_of(context)
    check_speakers(speakers, channel)
    with importing():
        from elocute.api.label import label

    manifests = label(
        options.model_of(context, run),
        audio,
        out,
        min_confidence=min_confidence,
        min_word_confidence=min_word_confidence,
        max_seconds=max_seconds,
        channel=channel,
        speakers=speakers,
        overwrite=overwrite,
        **chosen,
    )
    show("\n".join(map(str, manifests)))
