"""Texts with labels, from tables and JSON lines."""

import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from elocute.data.example import Problem, Problems, clean_text
from elocute.data.json_entries import first_character, read_json_entries
from elocute.data.readers.entries import LABEL_KEYS, TEXT_KEYS, string_of
from elocute.data.tables import column_name, read_table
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


def _read(path: Path, keys: dict[str, tuple[str, ...]]) -> Iterator[LabelledText | Problem]:
    if path.is_dir():
        raise ElocuteError(f"{path} is a folder; give a table of texts, or use audio-classifier")
    is_json = re.search(r"\.jsonl?(\.gz)?$", path.name) or first_character(path) == "{"
    sample = '{"text": "fine", "label": "good"}'
    rows = read_json_entries(path, sample) if is_json else read_table(path, keys, [*keys])
    for row in rows:
        if isinstance(row, Problem):
            yield row
            continue
        origin, entry = row
        try:
            text, label = (
                string_of(entry, names if is_json else (key,)) for key, names in keys.items()
            )
            if not label.strip():
                raise ValueError("the label is empty; give one, or remove the row")
            yield LabelledText(clean_text(text), clean_text(label), origin)
        except ValueError as error:
            yield Problem(origin, str(error))


def read_labelled(
    paths: Iterable[Path], text_column: str | None = None, label_column: str | None = None
) -> list[LabelledText]:
    text_keys = _spellings(text_column) if text_column else _TEXT_KEYS
    keys = {"text": text_keys, "label": label_keys(label_column)}
    paths = list(paths)
    problems = Problems()
    texts = []
    for file in itertools.chain.from_iterable(map(expand_pattern, paths)):
        for item in _read(file, keys):
            if isinstance(item, Problem):
                problems.add(item)
            else:
                texts.append(item)
    problems.raise_any()
    if not texts:
        raise ElocuteError(f"{', '.join(map(str, paths))}: there are no rows")
    if empty := [item.origin for item in texts if not item.text]:
        log.warning("%s text(s) are empty:%s", f"{len(empty):,}", listing(empty, most=3))
    return texts
