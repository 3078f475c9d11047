import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from elocute.cli import options
from elocute.errors import ElocuteError
from elocute.files import write_result

if TYPE_CHECKING:
    from elocute.tasks.asr.decoder import Transcript


def _record(path: str, found: "Transcript", timestamps: bool, nbest: int | None) -> dict[str, Any]:
    record: dict[str, Any] = {"path": path, "text": found.text}
    if timestamps:
        record["words"] = [{"word": text, "start": a, "end": b} for text, a, b in found.words]
    if nbest:
        record["nbest"] = [{"text": text, "score": x} for text, x in found.alternatives[:nbest]]
    return record


def _lines(record: dict[str, Any], named: bool) -> str:
    lines = [f"{record['path']}\t{record['text']}" if named else record["text"]]
    lines += [f"  {x['start']:8.2f} {x['end']:8.2f}  {x['word']}" for x in record.get("words", ())]
    lines += [f"  {x['score']:8.2f}  {x['text']}" for x in record.get("nbest", ())]
    return "\n".join(lines)


def command(
    run: options.Run,
    audio: Annotated[list[str], Argument(metavar="AUDIO...", help="Audio files, or folders.")],
    as_json: options.Json = False,
    timestamps: Annotated[bool, Option("--timestamps", help="Give each word's times.")] = False,
    srt: Annotated[bool, Option("--srt", help="Write SRT subtitles.")] = False,
    vtt: Annotated[bool, Option("--vtt", help="Write WebVTT subtitles.")] = False,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Where subtitles go. [default: stdout]")
    ] = None,
    beam: options.Beam = None,
    nbest: Annotated[int | None, Option(min=1, help="Give this many alternatives.")] = None,
    hot_word: options.HotWords = None,
    hot_words: options.HotWordsFile = None,
    rescore: options.Rescore = None,
    rescore_weight: options.RescoreWeight = None,
    checkpoint: options.Checkpoint = "last",
    average: options.Average = 1,
    task: options.TaskName = None,
    device: options.Device = "auto",
) -> None:
    """Write down what is said in audio files."""
    from elocute.jobs.inputs import recordings_at, results_of

    audio = recordings_at(audio)
    kinds = [kind for kind, wanted in (("srt", srt), ("vtt", vtt)) if wanted]
    if out and not kinds:
        raise ElocuteError("--out is for subtitles; add --srt or --vtt")
    if kinds and not out and (len(audio) * len(kinds) > 1 or as_json or nbest or timestamps):
        raise ElocuteError("stdout can hold one set of subtitles and nothing else; give --out DIR")
    if out and len({Path(path).stem for path in audio}) < len(audio):
        raise ElocuteError("two of the files have one name, and so would their subtitles")

    from elocute.config.section import revised
    from elocute.data.example import examples_of_files
    from elocute.data.subtitles import to_subtitles
    from elocute.jobs.loading import expect_task, load
    from elocute.jobs.rescoring import with_rescoring
    from elocute.tasks.asr.decoder import Decoder

    model = load(run, device=device, checkpoint=checkpoint, average=average, task=task)
    expect_task(model, run, "asr", "transcribe")
    beam = max(beam or model.config.decode.beam, nbest, 2) if nbest else beam
    phrases = options.hot_words_of(hot_word, hot_words)
    decode = revised(model.config.decode, beam=beam, hot_words=phrases)
    decoder = Decoder(model, *with_rescoring(model, run, decode, rescore, rescore_weight))
    for path, found in results_of(lambda x: decoder.from_files(examples_of_files(x)), audio):
        if kinds and not out:
            print(to_subtitles(found.words, vtt))
            return
        if out:
            for kind in kinds:
                write_result(
                    out / f"{Path(path).stem}.{kind}", to_subtitles(found.words, kind == "vtt")
                )
        record = _record(path, found, timestamps, nbest)
        print(json.dumps(record) if as_json else _lines(record, len(audio) > 1), flush=True)
