import contextlib
import itertools
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

from typer import Argument, Context, Option

from elocute.cli import decoding, options, transcripts
from elocute.cli.inputs import successes
from elocute.io.outputs import Outputs
from elocute.runtime.errors import ElocuteError
from elocute.runtime.lifetime import importing
from elocute.runtime.messages import show

if TYPE_CHECKING:
    import numpy as np


def _piped(rate: int, raw_rate: int | None) -> Iterator["np.ndarray"]:
    from elocute.data.audio.ffmpeg import piped_blocks
    from elocute.data.audio.samples import as_block

    try:
        yield from map(as_block, piped_blocks(sys.stdin.buffer, rate, raw_rate))
    except ValueError as error:
        raise ElocuteError(f"the standard input cannot be used: {error}") from None


def command(
    context: Context,
    run: options.Model,
    audio: Annotated[
        list[str],
        Argument(metavar="AUDIO...", help="Audio or video files, or folders; - for live audio."),
    ],
    as_json: options.Json = False,
    timestamps: Annotated[
        bool, Option("--timestamps", help="Give each word's times and confidence.")
    ] = False,
    plain: Annotated[
        bool, Option("--plain", help="Give a long file's text with no segments or times.")
    ] = False,
    speakers: transcripts.Speakers = None,
    srt: options.Srt = False,
    vtt: options.Vtt = False,
    subtitle_width: transcripts.SubtitleWidth = None,
    subtitle_min_seconds: transcripts.SubtitleMinSeconds = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Where subtitles go. [default: stdout]")
    ] = None,
    channel: options.Channel = None,
    each_channel: Annotated[
        bool, Option("--each-channel", help="Transcribe the channels one by one.")
    ] = False,
    sample_rate: Annotated[
        int | None, Option(min=1000, help="With -: the pipe has bare 16-bit samples at this rate.")
    ] = None,
    nbest: Annotated[int | None, Option(min=1, help="Give this many alternatives.")] = None,
    punctuate: Annotated[
        str | None, Option(metavar="RUN", help="Restore punctuation and capitals with this model.")
    ] = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Write down what is said in audio files."""
    from elocute.data.listing import recordings_at
    from elocute.speech.speakers.source import open_speakers, speaker_files

    kinds = options.subtitle_kinds(srt, vtt)
    limits = transcripts.cue_limits(kinds, subtitle_width, subtitle_min_seconds)
    is_live = "-" in audio
    if is_live and (len(audio) > 1 or kinds or speakers or each_channel or channel is not None):
        raise ElocuteError(
            "live audio (-) goes with no other files, subtitles, speakers or channels"
        )
    if is_live and sys.stdin.isatty():
        raise ElocuteError(
            "- reads audio from a pipe, as in `arecord -f cd | elocute transcribe ...`"
        )
    if sample_rate and not is_live:
        raise ElocuteError("--sample-rate is for live audio (-); a file states its own")
    audio = recordings_at(audio)
    if out and not kinds:
        raise ElocuteError("--out is for subtitles; add --srt or --vtt")
    if each_channel and channel is not None:
        raise ElocuteError("give --channel or --each-channel, and not both")
    if each_channel and speakers is not None:
        raise ElocuteError("give --speakers or --each-channel, and not both")
    if plain and as_json:
        raise ElocuteError("--plain is for text; JSON has the whole of it under `text`")
    has_more = as_json or nbest or timestamps or plain or each_channel
    if kinds and not out and (len(audio) * len(kinds) > 1 or has_more):
        raise ElocuteError("stdout can hold one set of subtitles and nothing else; give --out DIR")
    if out and len({Path(path).stem for path in audio}) < len(audio):
        raise ElocuteError("two of the files have one name, and so would their subtitles")

    chosen = decoding.options_of(context)
    source = open_speakers(speakers, audio, channel, nbest or 0)

    with importing():
        from elocute.api.transcribe import listen, transcribe_each
        from elocute.data.audio.recordings import FileRecording, each_channel_of
        from elocute.run.inputs import model_files, recognizer_files

    recordings = [FileRecording(path, channel=channel) for path in audio]
    if each_channel:
        recordings = [x for path in audio for x in each_channel_of(path)]

    def subtitle_files(recording: FileRecording) -> dict[str, Path]:
        name = Path(recording.name).stem
        if each_channel:
            name += f".channel{recording.channel}"
        return {kind: out / f"{name}.{kind}" for kind in kinds} if out else {}

    outputs = Outputs(
        (file for recording in recordings for file in subtitle_files(recording).values()),
        itertools.chain(
            audio, speaker_files(source), recognizer_files(run, chosen), model_files(punctuate)
        ),
        overwrite,
    )
    model = options.model_with(context, run, "recognize", "a recogniser")
    needs_words = bool(timestamps or kinds or (is_live and as_json))
    chosen |= {"punctuate": punctuate, "words": needs_words, "nbest": nbest or 0}
    printer = transcripts.Printer(
        recordings, len(audio) > 1, each_channel, as_json, timestamps, nbest or 0
    )
    if is_live:
        for utterance in listen(model, _piped(model.sample_rate, sample_rate), **chosen):
            printer.show(0, utterance)
        return
    prints_subtitles = bool(kinds and not out)
    chosen["speakers"] = source
    chosen["on_segments"] = None if plain or prints_subtitles else printer.show_segments
    with contextlib.closing(transcribe_each(model, cast(Any, recordings), **chosen)) as outcomes:
        for index, transcript in successes(range(len(recordings)), outcomes):
            subtitles = {"srt": transcript.srt, "vtt": transcript.vtt}
            files = subtitle_files(recordings[index])
            outputs.write({file: subtitles[kind](**limits) for kind, file in files.items()})
            if prints_subtitles:
                show(subtitles[kinds[0]](**limits))
            else:
                printer.show(index, transcript)
