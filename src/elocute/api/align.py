"""Times the words of transcripts, and cuts long recordings into utterances."""

import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Unpack

from elocute.api.transcribe import DecodeOptions, build_decoder, recognizer_config
from elocute.config.section import revised
from elocute.data.config import AudioDataConfig
from elocute.data.corpus.corpus import Corpus
from elocute.data.example import Example
from elocute.data.words import join_words, split_words
from elocute.io.files import watching_reads
from elocute.io.outputs import Outputs
from elocute.run.inputs import recognizer_files
from elocute.run.loading import ModelOrRun, opened
from elocute.run.resolve.drafting import Data, paths_of, with_settings
from elocute.runtime.errors import ElocuteError
from elocute.runtime.messages import log
from elocute.runtime.progress import progress
from elocute.speech.decode.subtitles import to_subtitles
from elocute.speech.tools.aligning import Aligner, Utterance
from elocute.speech.tools.manifests import (
    Entry,
    Manifests,
    as_lines,
    manifest_paths,
    path_from,
    summary_of,
)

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
    return {folder / f"{stem}.{kind}": audio for audio, stem in stems.items() for kind in kinds}


def _subtitles(utterances: list[Utterance], path: Path) -> str:
    timed = sorted((x for x in utterances if x.words), key=lambda x: x.start)
    words = [word for utterance in timed for word in utterance.words]
    text = join_words(utterance.text for utterance in timed)
    return to_subtitles(words, path.suffix == ".vtt", text)


def _account_for(good: list[Entry], doubtful: list[Entry], path: Path, outputs: Outputs) -> None:
    """A failure leaves the doubtful at `path` to be looked at, unless that would replace a file."""
    kept, rest = (sum(len(split_words(x["text"])) for x in some) for some in (good, doubtful))
    total = kept + rest
    if kept > _LEAST_KEPT * total:
        log.info("%s of the %s words are kept.", f"{kept:,}", f"{total:,}")
        return
    fails = total >= _FEWEST_JUDGED
    whereabouts = "nothing is written" if fails and path.exists() else f"the rest are in {path}"
    advice = (
        f"only {kept:,} of the {total:,} words were found in the audio; {whereabouts}. Check that "
        "each text is its recording's. Align with a model that knows the language, such as "
        "openai/whisper-small with --language, or raise --max-wer"
    )
    if not fails:
        log.warning("%s", advice)
        return
    if not path.exists():
        outputs.write({path: as_lines(doubtful)})
    raise ElocuteError(advice)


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
    overwrite: bool = False,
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
        overwrite: replace files that elocute did not write, or that were changed. Never an input.

    Returns:
        The manifests `kept` and `doubtful`, each with its `path`, `utterances` and `seconds`.
    """
    out, doubtful_file = manifest_paths(Path(out))
    if not set(subtitles) <= {"srt", "vtt"}:
        raise ElocuteError('subtitles is a list of "srt" and "vtt"')
    reading = revised(AudioDataConfig(drop_tags=False), root=root, allow_commands=allow_commands)
    sources: list[Iterable[str | Path]] = []  # the corpus has to be open to name the subtitles
    with watching_reads(sources.append):
        corpus = Corpus(paths_of(data), with_settings(reading, settings), use="any")
    files = _subtitle_files(corpus, subtitles, out.parent) if subtitles else {}
    reads = itertools.chain(*sources, recognizer_files(model, decoding))
    good: list[Entry] = []
    doubtful: list[Entry] = []
    by_recording: dict[str, list[Utterance]] = {}
    with (
        Outputs([out, doubtful_file, *files], reads, overwrite) as outputs,
        opened(model, language=decoding.get("language")) as recognizer,
        progress("Aligning", float(corpus.seconds.sum())) as advance,
    ):
        config = recognizer_config(recognizer, "align")
        decoder = build_decoder(recognizer, config, decoding)
        outputs.check()
        aligner = Aligner(decoder, config.data.rules(), max_seconds)
        for example, seconds in zip(corpus, corpus.seconds.tolist(), strict=True):
            for x in aligner.utterances(example, seconds, advance):
                is_good = bool(x.words) and x.wer <= max_wer and 0 < x.end - x.start <= max_seconds
                (good if is_good else doubtful).append(_entry(example, x, out))
                by_recording.setdefault(example.audio, []).append(x)
    _account_for(good, doubtful, doubtful_file, outputs)
    texts = {file: _subtitles(by_recording.get(audio, []), file) for file, audio in files.items()}
    outputs.write({out: as_lines(good), doubtful_file: as_lines(doubtful), **texts})
    return Manifests(summary_of(out, good), summary_of(doubtful_file, doubtful))
