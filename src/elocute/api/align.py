"""Times the words of transcripts, and cuts long recordings into utterances."""

import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from elocute.api.transcribe import open_recognizer, recognizer_config
from elocute.config.section import replace_keys
from elocute.data.config import AudioDataConfig
from elocute.data.corpus.corpus import Corpus
from elocute.io.outputs import Outputs, watching_reads
from elocute.run.inputs import recognizer_files
from elocute.run.loading import ModelOrRun
from elocute.run.resolve.drafting import Data, paths_of, with_settings
from elocute.runtime.errors import ElocuteError
from elocute.runtime.progress import progress
from elocute.speech.decode.cues import MIN_SECONDS, WIDTH, CueLimits
from elocute.speech.search.ngrams.sentences import Spelling
from elocute.speech.tools.aligning import (
    Alignment,
    Utterance,
    check_enough_kept,
    entry_of,
    subtitle_files,
    subtitles_of,
)
from elocute.speech.tools.manifests import Entry, Manifests, as_lines, manifest_paths, summary_of


def align(
    model: ModelOrRun,
    data: Data,
    out: str | Path,
    *,
    max_seconds: float = 15,
    max_wer: float = 0.5,
    subtitles: Sequence[str] = (),
    subtitle_width: int = WIDTH,
    subtitle_min_seconds: float = MIN_SECONDS,
    root: str | Path | None = None,
    allow_commands: bool = False,
    settings: Sequence[str] = (),
    overwrite: bool = False,
    **decoding: Any,
) -> Manifests:
    """Cuts long transcribed recordings into utterances, and lists them in the manifest `out`.

    Each entry has the `words` of its text, as they are written, with their times.

    Args:
        data: the recordings with their transcripts, as a corpus in any format.
        max_seconds: the longest utterance.
        max_wer: an utterance that the model hears with more errors goes to a second manifest.
        subtitles: "srt", "vtt" or both. They are written beside `out`, named after each recording.
        subtitle_width: the most characters in one of their lines.
        subtitle_min_seconds: the least time for which a cue is shown.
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
    limits = CueLimits(subtitle_width, subtitle_min_seconds)
    reading = replace_keys(
        AudioDataConfig(drop_tags=False), root=root, allow_commands=allow_commands
    )
    sources: list[Iterable[str | Path]] = []  # the corpus has to be open to name the subtitles
    with watching_reads(sources.append):
        corpus = Corpus(paths_of(data), with_settings(reading, settings), use="any")
    files = subtitle_files(corpus, subtitles, out.parent) if subtitles else {}
    reads = itertools.chain(*sources, recognizer_files(model, decoding))
    good: list[Entry] = []
    doubtful: list[Entry] = []
    by_recording: dict[str, list[Utterance]] = {}
    with (
        Outputs([out, doubtful_file, *files], reads, overwrite) as outputs,
        open_recognizer(model, "align", decoding) as recognizer,
        progress("Aligning", float(corpus.seconds.sum())) as advance,
    ):
        rules = recognizer_config(recognizer, "align").data.rules()
        decoder = recognizer.transcriber.decoder(decoding)
        spelling = Spelling(recognizer.tokenizer, rules)
        outputs.check()
        recognizer.check_rates(rate for rate, _ in corpus.formats)
        for example, seconds in zip(corpus, corpus.seconds.tolist(), strict=True):
            alignment = Alignment(decoder, spelling, example, seconds, advance)
            for x in alignment.utterances(max_seconds):
                is_good = bool(x.words) and x.wer <= max_wer and 0 < x.end - x.start <= max_seconds
                (good if is_good else doubtful).append(entry_of(example, x, out))
                by_recording.setdefault(example.audio, []).append(x)
    check_enough_kept(good, doubtful, doubtful_file, outputs)
    texts = {
        file: subtitles_of(by_recording.get(audio, []), file, limits)
        for file, audio in files.items()
    }
    outputs.write({out: as_lines(good), doubtful_file: as_lines(doubtful), **texts})
    return Manifests(summary_of(out, good), summary_of(doubtful_file, doubtful))
