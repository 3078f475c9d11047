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
    """Turn unlabelled recordings into a manifest of model-labelled utterances.

    The work is recorded in a journal beside --out. After a kill, the same command goes on. After
    you add recordings, it labels only those, and other limits cost no decoding. A recording with
    another size or date is labelled again, so copy folders with `cp -p`. So is one whose RTTM turns
    have changed. A file that cannot be read is left out, and the command fails at the end.

    A line that you have edited, added or moved stays, and the same speech gets no second label. A
    deleted line does not come back. A deleted manifest is written again from the journal, without
    your corrections. Labelling another folder adds its labels, and the limits apply only to the
    recordings that are named. Another model or other options need --overwrite, which keeps only the
    lines that were reviewed.
    """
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
