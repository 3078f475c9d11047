"""The values of a JSON entry or a table's row. One in quotes means what it means without them."""

import math
import re
from collections.abc import Iterator, Mapping
from typing import Any

_CLOCK = re.compile(r"(?:(\d{1,4}):)?(\d{1,4}):(\d{1,2}(?:\.\d+)?)")
_BETWEEN_THOUSANDS = re.compile(r"(?<=\d)[ \u00a0\u202f](?=\d{3}(?!\d))")
_DEEPEST = 8  # levels of objects that get dotted names


def is_null(value: object) -> bool:
    return value is None or (isinstance(value, str) and value.strip() in ("", "null", "None"))


def is_true(value: object) -> bool:
    return bool(value) and not is_null(value) and str(value).lower() not in ("false", "0", "0.0")


def name_in(value: object) -> str | None:
    """Of a speaker, say, who may have a number, which pandas may have made a float."""
    if is_null(value):
        return None
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def number_in(value: Any) -> float:
    """Seconds, for a time such as `1:02.5`. NaN if it is no number."""
    if isinstance(value, str):
        value = _BETWEEN_THOUSANDS.sub("", value.strip()).replace(",", ".")
        if clock := _CLOCK.fullmatch(value):
            return 3600 * int(clock[1] or 0) + 60 * int(clock[2]) + float(clock[3])
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def _leaves(tree: Mapping[str, Any], prefix: str, depth: int) -> Iterator[tuple[str, Any]]:
    for key, value in tree.items():
        if isinstance(value, list) and len(value) == 1:
            value = value[0]
        if isinstance(value, dict) and value and depth < _DEEPEST:
            yield from _leaves(value, f"{prefix}{key}.", depth + 1)
        else:
            yield f"{prefix}{key}", value


def flattened(entry: Mapping[str, Any]) -> Mapping[str, Any]:
    """`{"a": {"b": 1}}` -> `{"a.b": 1}`. A list of one item stands for that item."""
    is_nested = any(isinstance(value, dict | list) for value in entry.values())
    return dict(_leaves(entry, "", 0)) if is_nested else entry


def value_at(tree: Any, name: str) -> Any:
    """What a dotted name leads to, where a number picks an item of a list. None if nothing."""
    for step in name.split("."):
        if isinstance(tree, Mapping):
            tree = next((x for key, x in tree.items() if key.lower() == step), None)
        elif isinstance(tree, list) and step.isdecimal() and int(step) < len(tree):
            tree = tree[int(step)]
        else:
            return None
    return tree
