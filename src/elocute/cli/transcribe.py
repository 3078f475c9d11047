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
    """Write down what is said in audio files.

    A file that cannot be read is named and skipped, and the command fails at the end. With --json,
    each file gets one line.

    A long recording comes out in timed segments, which are printed as they are decoded. A segment
    ends with its sentence, or at a pause of a second. One of over 15 s is cut, at a clause if it
    has one. With --punctuate the segments wait for the end, and so they do once Whisper has
    detected a second language. What has been printed by then stays in the first language, and a
    warning says if that is not the recording's main one.

    A subtitle cue has at most two lines, and lasts at most 7 s. Cues and lines break at the end of
    a sentence if they can, or else at a clause or a pause. A cue that is too brief joins its
    neighbour, stays on into a pause, or delays the next by up to 0.7 s. In a very quick exchange it
    may still fall short.

    With RTTM, meeting.mp4 takes the turns in meeting.rttm, or those whose second field is meeting.
    Among files of one name, the folders' names decide. A recording with no turns is skipped, but an
    empty RTTM file leaves its words without a speaker. Where turns overlap, a word goes with the
    rest of its sentence, and a sentence within both turns goes to the shorter. A word in no turn
    goes to the nearest within 2 s, or is kept with no speaker.
    """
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
