"""Builds an n-gram model from text, or from a corpus's transcripts."""

import gzip
import itertools
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from elocute.api.transcribe import recognizer_config
from elocute.config.section import revised
from elocute.data.audio.listing import files_under, is_recording, recordings_among
from elocute.data.config import AudioDataConfig
from elocute.data.corpus.corpus import Corpus
from elocute.data.normalizing import PLAIN
from elocute.data.split_names import files_for, training_texts
from elocute.data.tokenizers.base import has_space_token
from elocute.io.files import expand_pattern, note_reads, read_lines
from elocute.io.outputs import Outputs
from elocute.io.urls import path_or_url
from elocute.run.inputs import model_files
from elocute.run.loading import ModelOrRun, opened
from elocute.run.resolve.drafting import with_settings
from elocute.runtime.errors import ElocuteError
from elocute.runtime.messages import log
from elocute.speech.decode.lm_weights import validation_data
from elocute.speech.search.ngrams.arpa import arpa_blocks
from elocute.speech.search.ngrams.kneser_ney import estimate
from elocute.speech.search.ngrams.sentences import Spelling, as_tokens, as_words, spoken

_WORD_ORDER = 4
_TOKEN_ORDER = 6  # the most that KenLM reads, as it is usually built
_TEXT_SUFFIXES = (".txt", ".txt.gz", ".text")
# A file that is named may also be notes, a list, or one language's side of a parallel corpus.
_NAMED_TEXT = re.compile(r"\.(md|lst|norm|(?!gz|xz)[a-z]{2})(\.gz)?$")
_CORPUS_SUFFIXES = (".json", ".jsonl", ".csv", ".tsv", ".parquet", ".scp", ".tar")


class LanguageModelFile(NamedTuple):
    """What `lm` wrote."""

    path: Path
    units: str
    """Either "words" or "tokens"."""
    sentences: int
    ngrams: list[int]
    """How many there are of each length."""

    def __str__(self) -> str:
        counts = ", ".join(f"{count:,}" for count in self.ngrams)
        return (
            f"{self.path}: a {len(self.ngrams)}-gram model of {self.units}, from "
            f"{self.sentences:,} sentences, with {counts} n-grams"
        )


def _is_text_file(path: Path) -> bool:
    return path.name.lower().endswith(_TEXT_SUFFIXES) or not path.suffix


def _text_files(path: Path) -> list[Path]:
    """None of them, if it is a corpus."""
    if not path.is_dir():
        is_kaldis = path.with_name("wav.scp").exists()  # whose lines start with an id
        is_prose = _NAMED_TEXT.search(path.name.lower()) and not is_recording(path)
        return [path] if (is_prose or _is_text_file(path)) and not is_kaldis else []
    files = files_under(path)
    if recordings_among(files) or any(set(x.suffixes) & {*_CORPUS_SUFFIXES} for x in files):
        return []
    texts = [file for file in files if file.suffix and _is_text_file(file)]
    return files_for("train", path, texts, lambda _: True)


def _texts(paths: list[Path], reading: AudioDataConfig) -> Iterator[str]:
    """All the sources are found at once, and read as the texts are asked for."""
    sources: list[Iterable[str]] = []
    patterns = (x for path in paths for x in training_texts(path, opens_folders=False))
    for path in itertools.chain.from_iterable(map(expand_pattern, patterns)):
        if files := _text_files(path):
            note_reads(files.copy)
            sources.append(spoken(line) for file in files for _, line in read_lines(file))
        else:
            sources.append(example.text for example in Corpus([path], reading, use="train"))
    return itertools.chain.from_iterable(sources)


def _without(texts: Iterator[str], validation: Corpus) -> Iterator[str]:
    """A model that knew these by heart would be trusted too much when its weight is tuned."""
    waiting = Counter(PLAIN(example.text) for example in validation)
    count = 0
    for text in texts:
        if waiting[plain := PLAIN(text)]:
            waiting[plain] -= 1
            count += 1
        else:
            yield text
    if count:
        log.info("%s sentences are left out, as they are the run's validation data.", f"{count:,}")


def _spellable(texts: Iterator[str], covers: Callable[[str], bool]) -> Iterator[str]:
    lacking: Counter[str] = Counter()
    count = 0
    for text in texts:
        if foreign := [x for x in set(text) if x != " " and not covers(x)]:
            lacking.update(foreign)
            count += 1
        else:
            yield text
    if count:
        commonest = "".join(character for character, _ in lacking.most_common(20))
        log.warning(
            "%s sentences are left out: the recogniser cannot write %r", f"{count:,}", commonest
        )


def lm(
    text: str | Path | Sequence[str | Path],
    out: str | Path,
    *,
    model: ModelOrRun | None = None,
    order: int | None = None,
    prune: int = 0,
    units: str = "auto",
    root: str | Path | None = None,
    allow_commands: bool = False,
    settings: Sequence[str] = (),
    overwrite: bool = False,
) -> LanguageModelFile:
    """Estimates an n-gram model, and writes it to `out` as an ARPA file.

    Args:
        text: text files with a sentence on each line, folders of them, or speech corpora.
        model: the recogniser that it is for, whose case, letters and tokens it takes.
        order: the longest n-gram. By default 4 words, or 6 tokens.
        prune: leave out the n-grams of three or more units that occur no more often than this.
        units: "words" or "tokens". "auto" is tokens if the recogniser has word pieces.
        root: where a corpus's relative audio paths start.
        allow_commands: run the shell commands in a corpus.
        settings: how to read it, such as "data.columns.text=wrd".
        overwrite: replace files that elocute did not write, or that were changed. Never an input.
    """
    out = Path(out)
    paths = [path_or_url(x) for x in ([text] if isinstance(text, str | Path) else text)]
    if units not in ("auto", "words", "tokens") or (units == "tokens" and model is None):
        raise ElocuteError("the units are words, or the tokens of a recogniser that --model names")
    if (order is not None and order < 1) or prune < 0:
        raise ElocuteError("the order must be at least 1, and pruning at least 0")
    reading = revised(AudioDataConfig(open_first=0), root=root, allow_commands=allow_commands)
    split: Callable[[str], list[str]] = as_words
    with Outputs([out], model_files(model), overwrite) as outputs:
        texts = _texts(paths, with_settings(reading, settings))
        if model is not None:
            with opened(model, "cpu") as recognizer:
                data, tokenizer = recognizer_config(recognizer, "lm").data, recognizer.tokenizer
            if validation := validation_data(data):
                texts = _without(texts, validation)
            spelling = Spelling(tokenizer, data.rules())
            texts = _spellable(map(spelling, texts), spelling.covers)
            if units == "tokens" or (units == "auto" and not has_space_token(tokenizer)):
                split = as_tokens(tokenizer)
        outputs.check()
    sentences = 0

    def counted() -> Iterator[list[str]]:
        nonlocal sentences
        for sentence in filter(None, map(split, texts)):
            sentences += 1
            yield sentence
        if not sentences:
            raise ElocuteError(f"{', '.join(map(str, paths))}: there is no text to learn from")

    is_of_words = split is as_words
    ngrams = estimate(counted(), order or (_WORD_ORDER if is_of_words else _TOKEN_ORDER), prune)
    with outputs.open(out) as file:
        blocks = (block.encode() for block in arpa_blocks(ngrams))
        file.writelines(map(gzip.compress, blocks) if out.suffix == ".gz" else blocks)
    counts = [len(each.grams) for each in ngrams.orders]
    return LanguageModelFile(out, "words" if is_of_words else "tokens", sentences, counts)
