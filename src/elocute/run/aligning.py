"""Times the words of transcripts, and cuts long recordings into utterances."""

from collections.abc import Sequence
from pathlib import Path
from typing import Unpack

from elocute.config.section import revised
from elocute.data.config import AudioDataConfig
from elocute.data.corpus import Corpus
from elocute.data.example import Example
from elocute.data.subtitles import to_subtitles
from elocute.data.words import join_words, split_words
from elocute.errors import ElocuteError
from elocute.files import check_output, write_result
from elocute.messages import log
from elocute.progress import progress
from elocute.run.decoding import DecodeOptions, build_decoder, recognizer_config
from elocute.run.drafting import Data, paths_of, with_settings
from elocute.run.loading import ModelOrRun, opened
from elocute.speech.asr.aligning import Aligner, Utterance
from elocute.speech.asr.manifests import Entry, Manifests, path_from, write_manifests

_LEAST_KEPT = 0.1  # of the words
_FEWEST_JUDGED = 10  # words; a good model may miss all of fewer


def _entry(example: Example, utterance: Utterance, out: Path) -> Entry:
    return {
        "audio_filepath": path_from(out, example.audio),
        "offset": round(utterance.start, 3),
        "duration": round(utterance.end - utterance.start, 3),
        "text": utterance.text,
        "speaker": example.speaker,
        **({} if example.channel is None else {"channel": example.channel}),
        "wer": round(utterance.wer, 3),
        "words": [word.record() for word in utterance.words],
    }


def _subtitle_files(corpus: Corpus, kinds: Sequence[str], folder: Path) -> dict[Path, str]:
    """Each with its recording."""
    stems = {example.audio: Path(example.audio).stem for example in corpus}
    if len(set(stems.values())) < len(stems):
        raise ElocuteError("two of the recordings have one name, and so would their subtitles")
    files = {folder / f"{stem}.{kind}": audio for audio, stem in stems.items() for kind in kinds}
    sources = {Path(x.origin.rpartition(":")[0] or x.origin).resolve() for x in corpus}
    if taken := [file for file in files if file.resolve() in sources]:
        raise ElocuteError(f"the subtitles would overwrite {taken[0]}; put --out in another folder")
    return files


def _write_subtitles(utterances: list[Utterance], path: Path) -> None:
    timed = sorted((x for x in utterances if x.words), key=lambda x: x.start)
    words = [word for utterance in timed for word in utterance.words]
    text = join_words(utterance.text for utterance in timed)
    write_result(path, to_subtitles(words, path.suffix == ".vtt", text))


def _account_for(judged: list[tuple[Entry, bool]], manifests: Manifests) -> None:
    counts = [(len(split_words(entry["text"])), is_good) for entry, is_good in judged]
    kept, total = sum(count for count, is_good in counts if is_good), sum(x for x, _ in counts)
    if kept > _LEAST_KEPT * total:
        log.info("%s of the %s words are kept.", f"{kept:,}", f"{total:,}")
        return
    advice = (
        f"only {kept:,} of the {total:,} words were found in the audio; the rest are in "
        f"{manifests.doubtful.path}. Check that each text is its recording's. Align with a model "
        "that knows the language, such as openai/whisper-small with --language, or raise --max-wer"
    )
    if total >= _FEWEST_JUDGED:
        raise ElocuteError(advice)
    log.warning("%s", advice)


def align(
    model: ModelOrRun,
    data: Data,
    out: str | Path,
    *,
    max_seconds: float = 15,
    max_wer: float = 0.5,
    subtitles: Sequence[str] = (),
    root: str | Path | None = None,
    allow_commands: bool = False,
    settings: Sequence[str] = (),
    **decoding: Unpack[DecodeOptions],
) -> Manifests:
    """Cuts long transcribed recordings into utterances, and lists them in the manifest `out`.

    Each entry has the `words` of its text, as they are written, with their times.

    Args:
        data: the recordings with their transcripts, as a corpus in any format.
        max_seconds: the longest utterance.
        max_wer: an utterance that the model hears with more errors goes to a second manifest.
        subtitles: "srt", "vtt" or both. They are written beside `out`, named after each recording.
        root: where relative audio paths start.
        allow_commands: run the shell commands in the corpus.
        settings: how to read it, such as "data.suffix=.lab".

    Returns:
        The manifests `kept` and `doubtful`, each with its `path`, `utterances` and `seconds`.
    """
    out = Path(out)
    paths = paths_of(data)
    check_output(out, paths, "cut.jsonl")
    if not set(subtitles) <= {"srt", "vtt"}:
        raise ElocuteError('subtitles is a list of "srt" and "vtt"')
    reading = revised(AudioDataConfig(drop_tags=False), root=root, allow_commands=allow_commands)
    corpus = Corpus(paths, with_settings(reading, settings), use="any")
    files = _subtitle_files(corpus, subtitles, out.parent) if subtitles else {}
    judged = []
    by_recording: dict[str, list[Utterance]] = {}
    with (
        opened(model, language=decoding.get("language")) as recognizer,
        progress("Aligning", float(corpus.seconds.sum())) as advance,
    ):
        config = recognizer_config(recognizer, "align")
        decoder = build_decoder(recognizer, config, decoding)
        aligner = Aligner(decoder, config.data.rules(), max_seconds)
        for example, seconds in zip(corpus, corpus.seconds.tolist(), strict=True):
            for x in aligner.utterances(example, seconds, advance):
                is_good = bool(x.words) and x.wer <= max_wer and 0 < x.end - x.start <= max_seconds
                judged.append((_entry(example, x, out), is_good))
                by_recording.setdefault(example.audio, []).append(x)
    manifests = write_manifests(out, judged)
    _account_for(judged, manifests)
    for file, audio in files.items():
        _write_subtitles(by_recording.get(audio, []), file)
    return manifests
