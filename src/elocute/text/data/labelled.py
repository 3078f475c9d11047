"""Texts, or pairs of them, with a class, several labels or a score; and which of those it is.

A table or JSON lines have `text` (or `sentence`, `message`, `review`) and `label`. Labels are taken
for:

- `multi_label`, if they are lists, or cells such as `money,sport` whose parts occur elsewhere too.
  An empty cell means no label.
- `score`, if they are more than ten different numbers, some with fractions. A last row that is
  their total is left out, with a warning.
- `single_label` otherwise. `1` and `1.0` are one class.

A score may have a decimal point or comma, and marks between thousands. The rest of its column tells
which is which: `1,200` is 1200 beside `901.5`, and 1.2 beside `901,5`. If the column does not
settle it, or has no other number of 100 or more to go with 1200, the error names the line.

These pairs of columns are found by name: `text` and `text_pair`; `premise` and `hypothesis`;
`sentence1`, `text1` or `question1` and the same with 2; `text_a` or `sentence_a` and the same with
b; `question` and `sentence`, `passage` or `answer`; `query` and `passage`, `document` or `text`. To
read one text alone, set `classify.text_column` and no `classify.second_column`.
"""

import contextlib
import functools
import itertools
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import BaseModel
from torch import Tensor

from elocute.classification.classes import ClassifyConfig, column_keys
from elocute.config.marks import FIXED, unset
from elocute.config.section import OneOrMore
from elocute.data.corpus.problems import OddEntry
from elocute.data.corpus.readers.columns import is_brief, string_of
from elocute.data.corpus.readers.entries import LABEL_KEYS, TEXT_KEYS
from elocute.data.example import Problem, clean_text
from elocute.data.formats.json_entries import Entry
from elocute.data.formats.tables import read_table
from elocute.io.json_files import read_json_object, validate_stored
from elocute.runtime.errors import ElocuteError, listing
from elocute.runtime.messages import log
from elocute.text.data.entries import files_at, parse_entries, structured_entries, usable
from elocute.text.data.numbers import Notation, as_number

ProblemKind = Literal["single_label", "multi_label", "score"]
_TEXT_KEYS = (*TEXT_KEYS, "message", "review", "content", "comment")
_LABEL_KEYS = (*LABEL_KEYS, "labels", "score")
# The usual names of a pair's two columns.
_PAIRS = (
    ("text", "text_pair"),
    ("text1", "text2"),
    ("text_a", "text_b"),
    ("premise", "hypothesis"),
    ("sentence1", "sentence2"),
    ("sentence_a", "sentence_b"),
    ("question1", "question2"),
    ("question", "sentence"),
    ("question", "passage"),
    ("question", "answer"),
    ("query", "passage"),
    ("query", "document"),
    ("query", "text"),
)
_FIRST_KEYS = tuple(first for first, _ in _PAIRS)
_SEPARATOR = re.compile(r"[,;|]")
_TOTAL = re.compile(r"((grand )?total|sum|summe|gesamt|totale)?:?", re.I)  # or it has no text
_SAMPLE = '{"text": "fine", "label": "good"}'
_TAKEN_FOR = {"multi_label": "lists of labels", "score": "scores, and not classes"}
PROBLEM_FILE = "problem.json"
SCORE_LABEL = "score"
_VERSION = 1
_MOST_NUMBERED_CLASSES = 10  # that have fractions, such as ratings in half stars


class ClassifyTextConfig(ClassifyConfig):
    text_column: str | None = None
    """If null, one with a usual name, such as `text` or `sentence`."""
    second_column: str | None = None
    """The second text of each pair. If null, [usual pairs of names](classifiers.md#pairs-of-texts)
    are found."""
    label_columns: Annotated[list[str], OneOrMore, FIXED, unset("label_column")] = []
    """A column for each label, with 1 or 0, or for each score."""
    problem: Annotated[ProblemKind | Literal["auto"], FIXED] = "auto"
    """Whether a text has one class, any number of labels, or a score. `auto` goes by the data."""


class LabelledText(NamedTuple):
    text: str
    label: Any  # a class, a tuple of labels or a tuple of scores, by the kind of problem
    origin: str
    second: str | None = None
    fields: Mapping[str, Any] = MappingProxyType({})

    @property
    def given(self) -> str | tuple[str, str]:
        return self.text if self.second is None else (self.text, self.second)


def split_labels(cell: str) -> tuple[str, ...]:
    """`a,b`, `a|b`, or `['a', 'b']` as pandas writes a list."""
    if listed := re.fullmatch(r"\s*\[(.*)\]\s*", cell):
        quoted = re.findall(r"""'([^']*)'|"([^"]*)\"""", listed[1])
        parts = [single or double for single, double in quoted] or _SEPARATOR.split(listed[1])
    else:
        parts = _SEPARATOR.split(cell)
    return tuple(dict.fromkeys(filter(None, map(clean_text, parts))))


def _cell(entry: Mapping[str, Any], keys: Sequence[str]) -> str | list[str]:
    key = next((key for key in keys if entry.get(key) is not None), keys[0])
    if isinstance(value := entry.get(key), list):
        return [clean_text(string_of({key: x}, [key], may_be_number=True)) for x in value]
    if isinstance(value, float) and math.isfinite(value) and not value.is_integer():
        return repr(value)
    return clean_text(string_of(entry, keys, may_be_number=True))


def _column(entries: Iterable[Mapping[str, Any]], keys: Sequence[str]) -> Iterator[str | list[str]]:
    for entry in entries:
        with contextlib.suppress(ValueError):  # parsing the entry will say so
            yield _cell(entry, keys)


def _is_marked(cell: str | list[str]) -> bool:
    number = Notation(()).number(cell) if cell else 0
    if number not in (0, 1):
        raise OddEntry(f"a label's column holds {cell!r}; write 1 or 0")
    return bool(number)


def _without_total(items: list[LabelledText | Problem]) -> list[LabelledText | Problem]:
    """A spreadsheet of scores may end in their sum."""
    texts = [item for item in items if not isinstance(item, Problem)]
    if len(texts) < 3 or not _TOTAL.fullmatch(texts[-1].text):
        return items
    *others, last = texts
    if not math.isclose(last.label[0], math.fsum(x.label[0] for x in others), rel_tol=1e-4):
        return items
    total = Problem(last.origin, "this is the sum of the scores above; remove it", is_minor=True)
    return [total if item is last else item for item in items]


class TextTable:
    """Files as they were read, before it is settled what their labels are."""

    def __init__(self, paths: list[Path], config: ClassifyTextConfig) -> None:
        self._paths = paths
        self._config = config
        self._text_keys = column_keys(config.text_column) if config.text_column else _TEXT_KEYS
        label_keys = column_keys(config.label_column) if config.label_column else _LABEL_KEYS
        self._label_keys = [column_keys(name) for name in config.label_columns] or [label_keys]
        files = files_at(paths, "give a table of texts, or use audio-classifier")
        self._files = [list(self._read(file)) for file in files]

    def _read(self, path: Path) -> Iterator[Entry | Problem]:
        firsts = () if self._config.text_column else _FIRST_KEYS
        required = [tuple(dict.fromkeys([*self._text_keys, *firsts])), *self._label_keys]
        cure = "name the columns with classify.text_column and classify.label_column"
        return structured_entries(path, _SAMPLE) or read_table(path, required, (), cure)

    @property
    def _entries(self) -> Iterator[Mapping[str, Any]]:
        rows = itertools.chain.from_iterable(self._files)
        return (row[1] for row in rows if not isinstance(row, Problem))

    def _pair_keys(self, entry: Mapping[str, Any]) -> tuple[Sequence[str], Sequence[str]] | None:
        if self._config.second_column:
            second = column_keys(self._config.second_column)
            return [key for key in self._text_keys + _FIRST_KEYS if key not in second], second
        for first, other in _PAIRS:
            has_another_text = any(key in entry for key in {*self._text_keys} - {first, other})
            is_first = not self._config.text_column or first in self._text_keys
            if first in entry and other in entry and is_first and not has_another_text:
                return [first], [other]
        return None

    @property
    def has_pairs(self) -> bool:
        names_one_text = self._config.text_column and not self._config.second_column
        return not names_one_text and bool(self._pair_keys(next(self._entries, {})))

    def kind(self) -> ProblemKind:
        """That of `classify.problem`, or else what the labels seem to be."""
        config = self._config
        if config.problem != "auto":
            return config.problem
        cells = [cell for keys in self._label_keys for cell in _column(self._entries, keys)]
        if config.label_columns:
            has_others = any(as_number(str(cell)) not in (None, 0, 1) for cell in cells)
            return "score" if has_others else "multi_label"
        if config.labels and all(cell in config.labels for cell in cells if cell != ""):
            return "single_label"
        kind = kind_of_labels(cells)
        if taken_for := _TAKEN_FOR.get(kind):
            log.info("The labels are taken for %s; classify.problem can say otherwise.", taken_for)
        return kind

    def _label(self, entry: Mapping[str, Any], kind: ProblemKind, notations: list[Notation]) -> Any:
        cells = [_cell(entry, keys) for keys in self._label_keys]
        if kind == "score":
            return tuple(map(Notation.number, notations, cells))
        if names := self._config.label_columns:
            return tuple(name for name, cell in zip(names, cells, strict=True) if _is_marked(cell))
        cell = cells[0]
        if kind == "multi_label":
            return tuple(dict.fromkeys(cell)) if isinstance(cell, list) else split_labels(cell)
        if isinstance(cell, list):
            raise ValueError("the label is a list, but each text has one class here; give that")
        if not cell:
            raise OddEntry("the label is empty; give one, or remove the row")
        return cell

    def _parse(
        self,
        origin: str,
        entry: dict[str, Any],
        kind: ProblemKind,
        pairs: bool,
        notations: list[Notation],
    ) -> LabelledText:
        keys = self._pair_keys(entry) if pairs else [self._text_keys]
        if not keys:
            raise ValueError("the model takes pairs; name the columns text and text_pair")
        texts = [clean_text(string_of(entry, x, may_be_number=True)) for x in keys]
        label = self._label(entry, kind, notations)
        used = {next((key for key in x if key in entry), "") for x in (*keys, *self._label_keys)}
        fields = {key: x for key, x in entry.items() if key not in used and is_brief(x)}
        return LabelledText(texts[0], label, origin, texts[1] if pairs else None, fields)

    def texts(self, kind: ProblemKind = "single_label", pairs: bool = False) -> list[LabelledText]:
        if self._config.label_columns and kind == "single_label":
            raise ElocuteError("classify.label_columns is for several labels, or for scores")
        items: list[LabelledText | Problem] = []
        for rows in self._files:
            entries = [row[1] for row in rows if not isinstance(row, Problem)]
            score_keys = self._label_keys if kind == "score" else []
            notations = [Notation(_column(entries, keys)) for keys in score_keys]
            parse = functools.partial(self._parse, kind=kind, pairs=pairs, notations=notations)
            parsed = list(parse_entries(rows, parse))
            items += _without_total(parsed) if kind == "score" else parsed
        texts = usable(items, self._paths)
        if empty := [item.origin for item in texts if not item.text or item.second == ""]:
            log.warning("%s text(s) are empty:%s", f"{len(empty):,}", listing(empty, most=3))
        return texts


class ClassificationProblem(BaseModel):
    version: int = _VERSION
    kind: ProblemKind = "single_label"
    pairs: bool | None = False  # None: a checkpoint does not say
    # A score is its logit times its deviation, plus its mean.
    means: list[float] = [0.0]
    deviations: list[float] = [1.0]

    @classmethod
    def saved(cls, folder: Path) -> Self:
        stored = read_json_object(folder / PROBLEM_FILE, optional=True)
        if stored and stored.get("version") != _VERSION:
            raise ElocuteError(f"{folder} was written by a newer elocute; upgrade to read it")
        return validate_stored(stored, cls, folder / PROBLEM_FILE)

    @classmethod
    def from_files(cls, files: Mapping[str, bytes]) -> Self:
        try:
            return cls.model_validate_json(files.get(PROBLEM_FILE, "{}"))
        except ValueError:
            raise ElocuteError(f"the {PROBLEM_FILE} of model.init is damaged; restore it") from None

    def to_bytes(self) -> bytes:
        return self.model_dump_json().encode()

    def scores(self, logits: Tensor) -> Tensor:
        if self.kind == "score":
            return logits * logits.new_tensor(self.deviations) + logits.new_tensor(self.means)
        return logits.sigmoid() if self.kind == "multi_label" else logits.softmax(1)


def kind_of_labels(cells: Sequence[str | list[str]]) -> ProblemKind:
    """What the cells of a label column seem to be."""
    if any(isinstance(cell, list) for cell in cells):
        return "multi_label"
    distinct = {str(cell) for cell in cells if cell}
    numbers = {cell: number for cell in distinct if (number := as_number(cell)) is not None}
    has_fractions = any(not x.is_integer() for cell, x in numbers.items() if "," not in cell)
    unclear = sorted(cell for cell in numbers if "," in cell)
    if len(numbers) == len(distinct) and unclear and not has_fractions:
        raise ElocuteError(
            f"a label such as {unclear[0]!r} may be a number or a list; set classify.problem to "
            "score or to multi_label"
        )
    # A few cells may be slips, such as `n/a`.
    are_numbers = len(numbers) > max(0.9 * len(distinct), _MOST_NUMBERED_CLASSES)
    if has_fractions and (are_numbers or (unclear and len(numbers) == len(distinct))):
        return "score"
    if distinct and all(re.fullmatch(r"\[.*\]", cell) for cell in distinct):
        are_lists = any(re.search("['\",]", cell) for cell in distinct)
        return "multi_label" if are_lists else "single_label"
    # In `money,sport` each part is met with elsewhere too. In `Paris, France` the first is not.
    lists = [parts for parts in map(split_labels, distinct) if len(parts) > 1]
    uses = Counter(part for cell in distinct for part in split_labels(cell))
    combined = sum(all(uses[part] > 1 for part in parts) for parts in lists)
    return "multi_label" if 2 * combined > len(lists) else "single_label"
