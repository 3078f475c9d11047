"""Pretraining corpora -> documents of token ids, or rows that are ready made.

- Plain text has a sentence or a paragraph on each line, and a blank line ends a document. Sentences
  are gathered into rows of up to `data.max_length`, and a longer one is cut into several.
- JSON lines have a document in each `text`.
- ERNIE on Fleet has gzipped `SequenceExample`s with `txt` and `segs`.
- ERNIE 1.0 has lines of `ids;types;positions;segs;label`, or a list of such `.gz` files with each
  one's chance of whole-word masking. If all labels are 1, negatives are drawn.
- The masks of BERT's TFRecords are undone, and drawn afresh.

The last three hold token ids, so they need `tokenizer.path=vocab.txt`. Ready-made rows that are too
long are left out, and counted. A file in `data.valid` is left out of a training folder that holds
it.

A `vocab.txt` has one token on each line, perhaps followed by a tab and its id. SentencePiece's
pieces in it are matched longest first, which can differ from how SentencePiece cuts the text. A run
warns if over a tenth of its tokens are unknown.
"""

import gzip
import itertools
import math
import re
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from elocute.data.corpus.readers.columns import string_of
from elocute.data.corpus.readers.entries import TEXT_KEYS
from elocute.data.example import Problem
from elocute.data.formats.json_entries import read_json_entries
from elocute.data.formats.tfrecord import (
    MAX_RECORD_BYTES,
    is_tfrecord,
    parse_example,
    parse_feature_lists,
    read_records,
)
from elocute.data.listing import files_under
from elocute.io.inflating import GZIP_START, open_inflated
from elocute.io.paths import expand_pattern
from elocute.io.text import read_lines
from elocute.runtime.errors import ElocuteError
from elocute.runtime.workers import map_on_all_cores
from elocute.text.data.wordpiece import Vocabulary, in_chunks

_SAMPLE_LINE = re.compile(r"([\d-]+ [\d -]+;){2,}[\d ;-]*")
_LIST_LINE = re.compile(r"(.+\.gz)\t(\d*\.?\d+)\s*")
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+(?=[\"'(\[]?[^\W\da-z])|(?<=[\u3002\uff01\uff1f])")


class Sentence(NamedTuple):
    ids: list[int]
    starts_word: list[bool]
    starts_document: bool


class ReadyRow(NamedTuple):
    """With its special tokens in place."""

    ids: list[int]
    starts_word: list[bool]
    types: list[int]
    is_random: bool  # the second sentence does not follow the first


class TextFile(NamedTuple):
    path: Path
    format: str  # plain, json, ernie, fleet or bert
    word_probability: float = math.nan  # how often whole words are masked, if a list file says


def _format(path: Path) -> str:
    if is_tfrecord(path):
        return "bert"
    with path.open("rb") as file:
        try:
            start = gzip.GzipFile(fileobj=file).read(5) if file.peek(2)[:2] == GZIP_START else b""
        except (OSError, EOFError, zlib.error):
            start = b""  # reading it will say so
    if start[3:4] == b"\0" and start[4:] in (b"\n", b"\x12") and start[:2] != b"\xff\xfe":
        return "fleet"
    if re.search(r"\.jsonl?(\.gz)?$", path.name):
        return "json"
    first = list(itertools.islice(filter(None, (x.strip() for _, x in read_lines(path))), 20))
    if first and _LIST_LINE.fullmatch(first[0]):
        return "list"
    # One matching line is enough, so a file with a damaged first line is not taken for prose.
    return "ernie" if any(map(_SAMPLE_LINE.fullmatch, first)) else "plain"


def _listed(path: Path) -> Iterator[TextFile]:
    for number, line in read_lines(path):
        if not line.strip():
            continue
        if not (match := _LIST_LINE.fullmatch(line)):
            raise ElocuteError(f"{path}:{number}: write a .gz file, a tab and a probability")
        places = (path.parent / match[1], Path(match[1]), path.parent / Path(match[1]).name)
        if not (file := next((place for place in places if place.is_file()), None)):
            raise ElocuteError(f"{path}:{number}: there is no {match[1]}; correct the path")
        yield TextFile(file.resolve(), "ernie", min(float(match[2]), 1))


def text_files(paths: Iterable[Path]) -> list[TextFile]:
    """A folder stands for all its files."""
    files: dict[Path, TextFile] = {}
    for path in itertools.chain.from_iterable(map(expand_pattern, paths)):
        found = files_under(path) if path.is_dir() else [path]
        for file in found:
            if (kind := _format(file)) == "list":
                files |= {listed.path: listed for listed in _listed(file)}
            else:
                files.setdefault(file.resolve(), TextFile(file.resolve(), kind))
    return list(files.values())


def lines_of(file: TextFile) -> Iterator[str]:
    """Plain text, in which a blank line ends a document."""
    if file.format == "plain":
        yield from (line for _, line in read_lines(file.path))
        return
    if file.format != "json":
        raise ElocuteError(f"{file.path} holds token ids; give its vocabulary as tokenizer.path")
    for item in read_json_entries(file.path, '{"text": "a document"}'):
        if isinstance(item, Problem):
            raise ElocuteError(str(item))
        origin, entry = item
        try:
            document = string_of(entry, TEXT_KEYS)
        except ValueError as error:
            raise ElocuteError(f"{origin}: {error}") from None
        yield from filter(str.strip, document.split("\n"))
        yield ""


class Phrases:
    def __init__(self, path: Path | None, vocabulary: Vocabulary) -> None:
        lines = read_lines(path) if path else ()
        self._known = {tuple(vocabulary.encode(line)) for _, line in lines}
        self._lengths = sorted({len(phrase) for phrase in self._known} - {0, 1}, reverse=True)

    def join(self, ids: list[int], starts_word: list[bool]) -> list[bool]:
        """Makes one word of the longest phrase at each place."""
        if not self._lengths:
            return starts_word
        for at in range(len(ids)):
            if not starts_word[at]:
                continue
            for length in self._lengths:
                end = at + length
                ends_word = end == len(ids) or (end < len(ids) and starts_word[end])
                if ends_word and tuple(ids[at:end]) in self._known:
                    starts_word[at + 1 : end] = [False] * (length - 1)
                    break
        return starts_word


def _plain(file: TextFile, vocabulary: Vocabulary, phrases: Phrases) -> Iterator[Sentence]:
    def tokenise(lines: list[str]) -> list[tuple[list[int], list[bool]]]:
        """A blank line comes as a sentence with no tokens."""
        sentences: list[tuple[list[int], list[bool]]] = []
        for line in lines:
            if not line.strip():
                sentences.append(([], []))
            for ids in filter(None, map(vocabulary.encode, _SENTENCE_END.split(line))):
                sentences.append((ids, phrases.join(ids, (~vocabulary.continues[ids]).tolist())))
        return sentences

    is_first = True
    runs = map_on_all_cores(tokenise, in_chunks(lines_of(file)))
    for ids, starts_word in itertools.chain.from_iterable(runs):
        if ids:
            yield Sentence(ids, starts_word, is_first)
        is_first = not ids


def _fleet(path: Path) -> Iterator[tuple[str, Sentence]]:
    with path.open("rb") as compressed, open_inflated(compressed, path) as file:
        for number in itertools.count(1):
            origin = f"{path}: record {number}"
            try:
                if not (head := file.read(4)):
                    return
                size = int.from_bytes(head, "little")
                if len(head) < 4 or size > MAX_RECORD_BYTES or len(data := file.read(size)) < size:
                    raise ValueError
                lists = parse_feature_lists(data)
                for place, (ids, segs) in enumerate(zip(lists["txt"], lists["segs"], strict=True)):
                    if len(ids) != len(segs):
                        raise ValueError
                    pairs = itertools.pairwise([None, *segs])
                    starts_word = [seg not in (-1, previous) for previous, seg in pairs]
                    yield origin, Sentence(ids, starts_word, starts_document=place == 0)
            except (ValueError, KeyError):
                raise ElocuteError(
                    f"{origin} is damaged or cut short; copy the file again"
                ) from None


def _ernie(path: Path) -> Iterator[tuple[str, ReadyRow]]:
    for number, line in read_lines(path):
        if not line.strip():
            continue
        try:
            fields = [list(map(int, field.split())) for field in line.split(";")]
            ids, types, positions, segs, (label,) = fields
            are_equally_long = len(ids) == len(types) == len(segs)
            if not are_equally_long or positions != list(range(len(ids))) or label not in (0, 1):
                raise ValueError
        except ValueError:
            raise ElocuteError(
                f"{path}:{number}: write ids;types;positions;segs;label, the first four equally "
                "long, positions from 0 on, and the label 0 or 1"
            ) from None
        yield f"{path}:{number}", ReadyRow(ids, [seg != 1 for seg in segs], types, label == 0)


def _bert(path: Path, vocabulary: Vocabulary) -> Iterator[tuple[str, ReadyRow]]:
    """The masks are undone, to be drawn afresh."""
    for record in read_records(path):
        try:
            features = parse_example(record.data)
            length = sum(features["input_mask"])
            ids = features["input_ids"]
            masks = (features[f"masked_lm_{key}"] for key in ("positions", "ids", "weights"))
            for place, id_, weight in zip(*masks, strict=True):
                if weight:
                    ids[place] = id_
            ids = ids[:length]
            types = features["segment_ids"][:length]
            starts = ~vocabulary.continues.take(ids, mode="clip")
            is_random = bool(features["next_sentence_labels"][0])
            if len(types) != len(ids):
                raise ValueError
        except (ValueError, KeyError, IndexError, TypeError):
            raise ElocuteError(
                f"{record.origin} is not one of BERT's pretraining examples"
            ) from None
        yield record.origin, ReadyRow(ids, starts.tolist(), types, is_random)


def _check_range(origin: str, kind: str, values: list[int], limit: int) -> None:
    if wrong := [x for x in values if not (isinstance(x, int) and 0 <= x < limit)]:
        raise ElocuteError(
            f"{origin} has the {kind} {wrong[0]}, and the model only {limit:,}; use the vocabulary "
            "and the config that the data was made for"
        )


def read_text_file(
    file: TextFile, vocabulary: Vocabulary, phrases: Phrases, types: int
) -> Iterator[Sentence | ReadyRow]:
    if file.format in ("plain", "json"):
        yield from _plain(file, vocabulary, phrases)
        return
    items: Iterator[tuple[str, Sentence | ReadyRow]]
    if file.format == "bert":
        items = _bert(file.path, vocabulary)
    elif file.format == "fleet":
        items = _fleet(file.path)
    else:
        items = _ernie(file.path)
    for origin, item in items:
        _check_range(origin, "token id", item.ids, len(vocabulary))
        if isinstance(item, ReadyRow):
            _check_range(origin, "sentence type", item.types, types)
        yield item
