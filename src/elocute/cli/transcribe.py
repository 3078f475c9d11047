from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from elocute.cli import options
from elocute.errors import ElocuteError
from elocute.files import write_result
from elocute.messages import show, show_json

if TYPE_CHECKING:
    from elocute.data.recordings import FileRecording
    from elocute.speech.asr.transcript import Transcript


def _record(
    recording: "FileRecording", transcript: "Transcript", timestamps: bool, nbest: int | None
) -> dict[str, Any]:
    record: dict[str, Any] = {"path": recording.name, "text": transcript.text}
    if recording.channel is not None:
        record["channel"] = recording.channel
    if transcript.language:
        record["language"] = transcript.language
    if timestamps:
        record["words"] = [{"word": text, "start": a, "end": b} for text, a, b in transcript.words]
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


def command(
    run: options.Model,
    audio: Annotated[
        list[str], Argument(metavar="AUDIO...", help="Audio or video files, or folders.")
    ],
    as_json: options.Json = False,
    timestamps: Annotated[bool, Option("--timestamps", help="Give each word's times.")] = False,
    srt: Annotated[bool, Option("--srt", help="Write SRT subtitles.")] = False,
    vtt: Annotated[bool, Option("--vtt", help="Write WebVTT subtitles.")] = False,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Where subtitles go. [default: stdout]")
    ] = None,
    channel: Annotated[
        int | None, Option(min=0, help="Take this channel, from 0. [default: their mean]")
    ] = None,
    each_channel: Annotated[
        bool, Option("--each-channel", help="Transcribe the channels one by one.")
    ] = False,
    beam: options.Beam = None,
    nbest: Annotated[int | None, Option(min=1, help="Give this many alternatives.")] = None,
    hot_word: options.HotWords = None,
    hot_words: options.HotWordsFile = None,
    rescore: options.Rescore = None,
    rescore_weight: options.RescoreWeight = None,
    head: options.Head = None,
    language: options.Language = None,
    translate: options.Translate = False,
    prompt: options.Prompt = None,
    checkpoint: options.Checkpoint = "last",
    average: options.Average = 1,
    task: options.TaskName = None,
    device: options.Device = "auto",
    precision: options.Precision = "auto",
    plugins: options.Plugins = None,
) -> None:
    """Write down what is said in audio files."""
    from elocute.cli.inputs import recordings_at, results_of

    audio = recordings_at(audio)
    kinds = [kind for kind, wanted in (("srt", srt), ("vtt", vtt)) if wanted]
    if out and not kinds:
        raise ElocuteError("--out is for subtitles; add --srt or --vtt")
    if each_channel and channel is not None:
        raise ElocuteError("give --channel or --each-channel, and not both")
    has_more = as_json or nbest or timestamps or each_channel
    if kinds and not out and (len(audio) * len(kinds) > 1 or has_more):
        raise ElocuteError("stdout can hold one set of subtitles and nothing else; give --out DIR")
    if out and len({Path(path).stem for path in audio}) < len(audio):
        raise ElocuteError("two of the files have one name, and so would their subtitles")

    from elocute.config.section import revised
    from elocute.data.recordings import FileRecording, each_channel_of
    from elocute.run.decoding import build_decoder, recognizer_config
    from elocute.run.loading import load

    model = load(
        run,
        device=device,
        checkpoint=checkpoint,
        average=average,
        task=task,
        precision=precision,
        language=language,
    )
    config = recognizer_config(model, "transcribe")
    beam = max(beam or config.decode.beam, nbest, 2) if nbest else beam
    phrases = options.hot_words_of(hot_word, hot_words)
    decode = revised(config.decode, beam=beam, hot_words=phrases, head=head)
    decode = revised(decode, language=language, translate=translate or None, prompt=prompt)
    decoder = build_decoder(model, revised(config, decode=decode), rescore, rescore_weight)
    if not (timestamps or kinds):
        decoder = decoder.without_words()

    recordings = [FileRecording(path, channel=channel) for path in audio]
    if each_channel:
        recordings = [x for path in audio for x in each_channel_of(path)]
    for recording, transcript in results_of(decoder.from_recordings, recordings):
        subtitles = {"srt": transcript.srt, "vtt": transcript.vtt}
        if kinds and not out:
            show(subtitles[kinds[0]]())
            return
        if out:
            name = Path(recording.name).stem + f".channel{recording.channel}" * each_channel
            for kind in kinds:
                write_result(out / f"{name}.{kind}", subtitles[kind]())
        record = _record(recording, transcript, timestamps, nbest)
        if as_json:
            show_json(record)
        else:
            show(_lines(record, len(audio) > 1, each_channel))
