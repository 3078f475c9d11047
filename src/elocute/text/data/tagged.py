"""Words with a tag each, from CoNLL files and JSON lines.

A CoNLL file has a word and its tag on each line, and a blank line after each sentence. The word is
the first column, and the tag the last. In CoNLL-U they are the form and the part of speech.
`-DOCSTART-` lines and comments are passed over. A line that starts with `#` is a word if it has the
file's columns and a tag in its place, as `#fun O` has and `# Sentence` has not. A JSON line looks
like `{"tokens": ["in", "Paris"], "tags": ["O", "B-LOC"]}`.

Tags may follow the IOB, IOE, IOBES, BMES, BMEWO or BILOU scheme, written as `B-PER`, `B_PER`,
`B:PER`, `b-per` or `PER-B`. Bare `B`, `M`, `E` and `S`, as for cutting Chinese into words, mark
spans with the label `_`. The outside tag may be `O`, `o` or `0`, or the one tag that has no prefix.
Without prefixes, a run of words with one tag is an entity if some words are outside. Otherwise each
word is its own, as suits parts of speech. Tags that are numbers need their names in `tag.labels`,
unless a Parquet file holds them.
"""

import functools
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from elocute.classification.classes import column_keys
from elocute.config.marks import FIXED
from elocute.config.section import Section
from elocute.data.corpus.readers.columns import string_of
from elocute.data.example import Problem, clean_text
from elocute.io.text import read_lines
from elocute.runtime.errors import ElocuteError
from elocute.text.data.entries import files_at, parse_entries, structured_entries, usable

_WORD_KEYS = ("tokens", "words", "token", "word")
_TAG_KEYS = ("ner_tags", "tags", "labels", "ner", "tag", "label", "pos_tags", "upos")
_SAMPLE = '{"tokens": ["in", "Paris"], "tags": ["O", "B-LOC"]}'
_SETTING = re.compile(r"# +\w[\w. -]*=[^\t]*")  # as in `# sent_id = 1`
_HASHTAG = re.compile(r"#[^\s=]+\t.*")
_SPAN_TAG = re.compile(r"[BIMELSUW][-_].+")
_CONLLU_WIDTH = 10
_CONLLU_COLUMNS = (2, 4)  # the word's form, and its part of speech


class TaggedText(NamedTuple):
    words: list[str]
    tags: list[str]
    origin: str
    document: int = 0


class _Line(NamedTuple):
    number: int
    text: str
    cells: list[str]


class TagConfig(Section):
    word_column: str | None = None
    """A key of JSON lines, or a CoNLL column's number, from 1. If null, `tokens` or the first."""
    tag_column: str | None = None
    """Likewise. If null, one with a usual name, such as `ner_tags`, or the last."""
    labels: Annotated[list[str], FIXED] = []
    """The tags, in order, which also names those given as numbers. If empty, those in the data."""


def _listed(entry: dict[str, Any], column: str | None, usual: Sequence[str]) -> list[Any]:
    keys = column_keys(column) if column else usual
    key = next((key for key in keys if key in entry), None)
    if not key or not isinstance(entry[key], list):
        raise ValueError(
            f'there is no list "{key or keys[0]}"; an entry should look like {_SAMPLE}'
        )
    return entry[key]


def _from_entry(config: TagConfig, origin: str, entry: dict[str, Any]) -> TaggedText:
    words = _listed(entry, config.word_column, _WORD_KEYS)
    tags = _listed(entry, config.tag_column, _TAG_KEYS)
    if len(words) != len(tags):
        raise ValueError(f"there are {len(words)} words and {len(tags)} tags; give each word one")
    if any(isinstance(tag, int) and not 0 <= tag < len(config.labels) for tag in tags):
        raise ValueError("a tag is a number that has no name; list the names as tag.labels")
    tags = [config.labels[tag] if isinstance(tag, int) else tag for tag in tags]
    words = [clean_text(string_of({"word": x}, ["word"], may_be_number=True)) for x in words]
    return TaggedText(words, [clean_text(string_of({"tag": x}, ["tag"])) for x in tags], origin)


def _cells(line: str) -> list[str]:
    if "\t" in line:
        return [cell.strip() for cell in line.split("\t")]
    # In a corpus of characters, the word may be a wide or a no-break space.
    return list(filter(None, line.split(" "))) if " " in line else line.split()


def _column_indices(path: Path, config: TagConfig, first: list[str]) -> list[int]:
    """Of the word and the tag, from 0. `first` is the file's first row."""
    width = len(first)
    if width < 2:
        raise ElocuteError(
            f"{path}: a line needs a word and its tag, with a tab or a space between"
        )
    usual = _CONLLU_COLUMNS if width == _CONLLU_WIDTH and first[0][:1].isdigit() else (1, width)
    if usual[0] == 1 and width > 2 and first[0] in ("0", "1") and not config.word_column:
        raise ElocuteError(
            f"{path}: its first column seems to count the words; set tag.word_column"
        )
    numbers = [config.word_column or str(usual[0]), config.tag_column or str(usual[1])]
    if wrong := [x for x in numbers if not (x.isdecimal() and 1 <= int(x) <= width)]:
        raise ElocuteError(f"{path} has columns 1 to {width}, and not {wrong[0]}; give a number")
    return [int(number) - 1 for number in numbers]


def _blocks(path: Path) -> Iterator[list[_Line]]:
    """The runs of lines that are not blank: each sentence, with its comments."""
    stripped = ((number, text.rstrip()) for number, text in read_lines(path))
    for is_filled, run in itertools.groupby(stripped, lambda line: bool(line[1])):
        if is_filled:
            yield [
                _Line(number, text, _cells(text))
                for number, text in run
                if not (text.startswith("-DOCSTART-") or _SETTING.fullmatch(text))
            ]


class _Comments:
    """Tells a comment from a word that starts with `#`, by what stands where its tag would."""

    def __init__(self, plain: list[_Line], width: int, tag_column: int) -> None:
        """`plain` are the lines that do not start with `#`."""
        self._width, self._tag_column = width, tag_column
        self._tags = {"O", "#"} | {x.cells[tag_column] for x in plain if len(x.cells) == width}
        self._marks_spans = any(map(_SPAN_TAG.fullmatch, self._tags))

    def _is_comment(self, line: _Line, follows_word: bool) -> bool:
        if not line.text.startswith("#"):
            return False
        if len(line.cells) != self._width:  # within a sentence, `#tag` is rather a faulty word
            return not follows_word or line.cells[0] == "#" or line.text.startswith("# ")
        tag = line.cells[self._tag_column]
        if tag in self._tags or _SPAN_TAG.fullmatch(tag) or _HASHTAG.fullmatch(line.text):
            return False
        # A part of speech may be one that no other word has.
        return self._marks_spans or not follows_word

    def without(self, block: list[_Line]) -> list[_Line]:
        words: list[_Line] = []
        for line in block:
            if not self._is_comment(line, follows_word=bool(words)):
                words.append(line)
        return words


def _from_conll(path: Path, config: TagConfig) -> Iterator[TaggedText | Problem]:
    blocks = list(_blocks(path))
    every = [line for block in blocks for line in block]
    plain = [line for line in every if not line.text.startswith("#")]
    widths = Counter(len(line.cells) for line in plain or every)
    if not widths:
        return
    ((width, _),) = widths.most_common(1)
    first = next(line.cells for line in plain or every if len(line.cells) == width)
    word, tag = _column_indices(path, config, first)
    is_header = first[word].lower() in _WORD_KEYS and first[tag].lower() in _TAG_KEYS
    comments = _Comments(plain, width, tag)
    for block in blocks:
        lines = comments.without([x for x in block if not (is_header and x.cells == first)])
        if width == _CONLLU_WIDTH and word:  # a line such as `1-2` spells words that follow it
            lines = [x for x in lines if not re.fullmatch(r"\d+[-.]\d+|#.*", x.cells[0])]
        if odd := [line for line in lines if len(line.cells) != width]:
            reason = f"there are {len(odd[0].cells)} columns, and elsewhere {width}; mend the line"
            yield Problem(f"{path}:{odd[0].number}", reason, is_minor=True)
        elif lines:
            words = [clean_text(line.cells[word]) for line in lines]
            tags = [clean_text(line.cells[tag]) for line in lines]
            yield TaggedText(words, tags, f"{path}:{lines[0].number}")


def read_tagged(paths: list[Path], config: TagConfig) -> list[TaggedText]:
    items: list[TaggedText | Problem] = []
    for path in files_at(paths, "give a CoNLL file, or JSON lines"):
        if entries := structured_entries(path, _SAMPLE):
            items += parse_entries(entries, functools.partial(_from_entry, config))
        else:
            items += _from_conll(path, config)
    return usable((item for item in items if isinstance(item, Problem) or item.words), paths)
