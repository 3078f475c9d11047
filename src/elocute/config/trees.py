"""Nested mappings, and their flat form with dotted keys."""

from collections.abc import Mapping
from typing import Any

# Mappings whose own keys are data, and may hold dots.
_KEYED_BY_DATA = ("init_from_checkpoint_rules", "class_weights")


def merge(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Mappings merge key by key; anything else, a list too, is replaced."""
    merged = dict(base)
    for key, value in changes.items():
        both_nest = isinstance(value, Mapping) and isinstance(base.get(key), Mapping)
        merged[key] = merge(base[key], value) if both_nest else value
    return merged


def flatten(tree: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in tree.items():
        key = f"{prefix}{name}"
        if isinstance(value, Mapping) and key.endswith(_KEYED_BY_DATA):
            flat[key] = {str(data): member for data, member in value.items()}
        elif isinstance(value, Mapping) and value:
            flat |= flatten(value, f"{key}.")
        else:
            flat[key] = value
    return flat


def unflatten(flat: Mapping[str, Any]) -> dict[str, Any]:
    tree: dict[str, Any] = {}
    for key, value in flat.items():
        for name in reversed(key.split(".")):
            value = {name: value}
        tree = merge(tree, value)
    return tree


def first_name(key: str) -> str:
    return key.partition(".")[0]


def overlap(first: str, second: str) -> bool:
    """Whether one of two dotted keys is the other, or is within it."""
    return f"{first}.".startswith(f"{second}.") or second.startswith(f"{first}.")
