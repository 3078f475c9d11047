import itertools
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

from typer import Argument, Context, Option

from elocute.cli import decoding, options
from elocute.cli.inputs import successes
from elocute.io.outputs import Outputs
from elocute.runtime.errors import ElocuteError
from elocute.runtime.messages import show, show_json

if TYPE_CHECKING:
    import numpy as np

    from elocute.data.audio.recordings import FileRecording
    from elocute.speech.decode.transcript import Transcript


def _record(
    recording: "FileRecording", transcript: "Transcript", timestamps: bool, nbest: int | None
) -> dict[str, Any]:
    record: dict[str, Any] = {"path": recording.name, "text": transcript.text}
    if recording.channel is not None:
        record["channel"] = recording.channel
    if transcript.language:
        record["language"] = transcript.language
    if transcript.doubts:
        record["doubts"] = [doubt._asdict() for doubt in transcript.doubts]
    if timestamps:
        record["confidence"] = transcript.confidence
        record["words"] = [word.record() for word in transcript.words]
    if nbest:
        best = transcript.alternatives[:nbest]
        record["nbest"] = [{"text": text, "score": score} for text, score in best]
    return record


def _lines(record: dict[str, Any], labels: list[str]) -> str:
    lines = ["\t".join([*labels, record["text"]])]
    lines += [f"  {x['start']:8.2f} {x['end']:8.2f}  {x['word']}" for x in record.get("words", ())]
    lines += [f"  {x['score']:8.2f}  {x['text']}" for x in record.get("nbest", ())]
    return "\n".join(lines)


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
    srt: options.Srt = False,
    vtt: options.Vtt = False,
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

    kinds = options.subtitle_kinds(srt, vtt)
    is_live = "-" in audio
    if is_live and (len(audio) > 1 or kinds or each_channel or channel is not None):
        raise ElocuteError("live audio (-) goes with no other files, subtitles or channels")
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
    has_more = as_json or nbest or timestamps or each_channel
    if kinds and not out and (len(audio) * len(kinds) > 1 or has_more):
        raise ElocuteError("stdout can hold one set of subtitles and nothing else; give --out DIR")
    if out and len({Path(path).stem for path in audio}) < len(audio):
        raise ElocuteError("two of the files have one name, and so would their subtitles")

    chosen = decoding.options_of(context)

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
        itertools.chain(audio, recognizer_files(run, chosen), model_files(punctuate)),
        overwrite,
    )
    model = options.model_with(context, run, "recognize", "a recogniser")
    needs_words = bool(timestamps or kinds or (is_live and as_json))
    chosen |= {"punctuate": punctuate, "words": needs_words, "nbest": nbest or 0}
    results: Iterator[tuple[FileRecording, Transcript]]
    if is_live:
        utterances = listen(model, _piped(model.sample_rate, sample_rate), **chosen)
        results = zip(itertools.repeat(recordings[0]), utterances)
    else:
        results = successes(recordings, transcribe_each(model, cast(Any, recordings), **chosen))
    for recording, transcript in results:
        subtitles = {"srt": transcript.srt, "vtt": transcript.vtt}
        if kinds and not out:
            show(subtitles[kinds[0]]())
            return
        outputs.write({file: subtitles[kind]() for kind, file in subtitle_files(recording).items()})
        record = _record(recording, transcript, timestamps, nbest)
        if is_live and transcript.words:
            record |= {"start": transcript.words[0].start, "end": transcript.words[-1].end}
        labels = [recording.name] if len(audio) > 1 else []
        if each_channel:
            labels.append(f"channel {recording.channel}")
        if as_json:
            show_json(record)
        else:
            show(_lines(record, labels))
