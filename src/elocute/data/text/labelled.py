"""Texts with labels, from tables and JSON lines."""

import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from elocute.data import arrow
from elocute.data.example import Problem, clean_text
from elocute.data.json_entries import Entry, first_character, read_json_entries
from elocute.data.problems import OddEntry, problem_of, settle
from elocute.data.readers.columns import string_of
from elocute.data.readers.entries import LABEL_KEYS, TEXT_KEYS
from elocute.data.tables import column_name, is_workbook, read_table
from elocute.errors import ElocuteError, listing
from elocute.files import expand_pattern
from elocute.messages import log

_TEXT_KEYS = (*TEXT_KEYS, "message", "review", "content", "comment")


class LabelledText(NamedTuple):
    text: str
    label: str
    origin: str


def _spellings(column: str) -> tuple[str, ...]:
    return column_name(column), column.strip().lower()


def label_keys(column: str | None) -> tuple[str, ...]:
    return _spellings(column) if column else LABEL_KEYS


def _table_rows(path: Path) -> Iterator[Entry]:
    with arrow.opened_table(path) as table:
        groups = (table.rows(group, table.schema.names) for group in range(table.group_count))
        for number, row in enumerate(itertools.chain.from_iterable(groups), 1):
            yield f"{path}: row {number}", {column_name(key): x for key, x in row.items()}


def _rows(path: Path, keys: list[tuple[str, ...]]) -> Iterator[Entry | Problem]:
    if path.is_dir():
        raise ElocuteError(f"{path} is a folder; give a table of texts, or use audio-classifier")
    if path.suffix in arrow.SUFFIXES:
        return _table_rows(path)
    has_suffix = re.search(r"\.jsonl?(\.gz)?$", path.name)
    if has_suffix or (not is_workbook(path) and first_character(path) == "{"):
        return read_json_entries(path, '{"text": "fine", "label": "good"}')
    cure = "name the columns with classify.text_column and classify.label_column"
    return read_table(path, keys, (), cure)


def _labelled(
    row: Entry | Problem, text_keys: tuple[str, ...], label_keys: tuple[str, ...]
) -> LabelledText | Problem:
    if isinstance(row, Problem):
        return row
    origin, entry = row
    try:
        text = string_of(entry, text_keys, may_be_number=True)
        label = string_of(entry, label_keys, may_be_number=True)
        if not label.strip():
            raise OddEntry("the label is empty; give one, or remove the row")
    except ValueError as error:
        return problem_of(origin, error)
    return LabelledText(clean_text(text), clean_text(label), origin)


def read_labelled(
    paths: Iterable[Path], text_column: str | None = None, label_column: str | None = None
) -> list[LabelledText]:
    text_keys = _spellings(text_column) if text_column else _TEXT_KEYS
    keys = [text_keys, label_keys(label_column)]
    paths = list(paths)
    files = itertools.chain.from_iterable(map(expand_pattern, paths))
    items = [_labelled(row, *keys) for file in files for row in _rows(file, keys)]
    texts = [item for item in items if isinstance(item, LabelledText)]
    settle([item for item in items if isinstance(item, Problem)], len(texts))
    if not texts:
        raise ElocuteError(f"{', '.join(map(str, paths))}: there are no rows")
    if empty := [item.origin for item in texts if not item.text]:
        log.warning("%s text(s) are empty:%s", f"{len(empty):,}", listing(empty, most=3))
    return texts
