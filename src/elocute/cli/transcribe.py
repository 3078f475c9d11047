import itertools
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Option

from elocute.cli import options
from elocute.io.outputs import Outputs
from elocute.runtime.errors import ElocuteError
from elocute.runtime.messages import show, show_json

if TYPE_CHECKING:
    from elocute.data.audio.recordings import FileRecording
    from elocute.speech.decode.transcriber import Decoder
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
        record["nbest"] = [
            {"text": text, "score": x} for text, x in transcript.alternatives[:nbest]
        ]
    return record


def _lines(record: dict[str, Any], named: bool, each_channel: bool) -> str:
    labels = [record["path"]] * named + [f"channel {record.get('channel')}"] * each_channel
    lines = ["\t".join([*labels, record["text"]])]
    lines += [f"  {x['start']:8.2f} {x['end']:8.2f}  {x['word']}" for x in record.get("words", ())]
    lines += [f"  {x['score']:8.2f}  {x['text']}" for x in record.get("nbest", ())]
    return "\n".join(lines)


def _piped(decoder: "Decoder", raw_rate: int | None) -> Iterator["Transcript"]:
    from elocute.data.audio.pipes import piped_blocks
    from elocute.speech.decode.listening import utterances_in

    blocks = piped_blocks(sys.stdin.buffer, decoder.model.sample_rate, raw_rate)
    return utterances_in(decoder, blocks)


def _show_live(
    utterances: Iterator["Transcript"], as_json: bool, timestamps: bool, nbest: int | None
) -> None:
    from elocute.data.audio.recordings import FileRecording

    for utterance in utterances:
        record = _record(FileRecording("-"), utterance, timestamps, nbest)
        if not as_json:
            show(_lines(record, named=False, each_channel=False))
        elif words := utterance.words:
            show_json(record | {"start": words[0].start, "end": words[-1].end})
        else:
            show_json(record)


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
    beam: options.Beam = None,
    nbest: Annotated[int | None, Option(min=1, help="Give this many alternatives.")] = None,
    hot_word: options.HotWords = None,
    hot_words: options.HotWordsFile = None,
    lm: options.Lm = None,
    lm_weight: options.LmWeight = None,
    lm_bonus: options.LmBonus = None,
    rescore: options.Rescore = None,
    rescore_weight: options.RescoreWeight = None,
    punctuate: Annotated[
        str | None, Option(metavar="RUN", help="Restore punctuation and capitals with this model.")
    ] = None,
    vad: options.Vad = None,
    head: options.Head = None,
    language: options.Language = None,
    translate: options.Translate = False,
    prompt: options.Prompt = None,
    checkpoint: options.Checkpoint = "last",
    average: options.Average = 1,
    task: options.TaskName = None,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    overwrite: options.Overwrite = False,
    plugins: options.Plugins = None,
) -> None:
    """Write down what is said in audio files."""
    from elocute.cli.inputs import results_of
    from elocute.data.audio.listing import recordings_at

    kinds = [kind for kind, wanted in (("srt", srt), ("vtt", vtt)) if wanted]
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

    from elocute.api.transcribe import build_decoder, punctuation, recognizer_config
    from elocute.data.audio.recordings import FileRecording, each_channel_of
    from elocute.run.inputs import model_files, recognizer_files

    decoding = options.decoding_of(context)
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
        itertools.chain(audio, recognizer_files(run, decoding), model_files(punctuate)),
        overwrite,
    )
    model = options.model_of(context, run)
    config = recognizer_config(model, "transcribe")
    if nbest:
        decoding["beam"] = max(beam or config.decode.beam, nbest, 2)
    decoder = build_decoder(model, config, decoding)
    if not (timestamps or kinds or (is_live and as_json)):
        decoder = decoder.without_words()
    finished = punctuation(punctuate, decoder)
    if is_live:
        _show_live(map(finished, _piped(decoder, sample_rate)), as_json, timestamps, nbest)
        return

    for recording, heard in results_of(decoder.from_recordings, recordings):
        transcript = finished(heard)
        subtitles = {"srt": transcript.srt, "vtt": transcript.vtt}
        if kinds and not out:
            show(subtitles[kinds[0]]())
            return
        outputs.write({file: subtitles[kind]() for kind, file in subtitle_files(recording).items()})
        record = _record(recording, transcript, timestamps, nbest)
        if as_json:
            show_json(record)
        else:
            show(_lines(record, len(audio) > 1, each_channel))
