"""The dotted keys of a config, with the marks that are on their fields."""

import dataclasses
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple, get_args, get_origin

from pydantic.fields import FieldInfo

from elocute.config.descriptions import description_of
from elocute.config.marks import FREE, Effect, Needs
from elocute.config.section import Component, Section
from elocute.runtime.credentials import each_string, hide_in_text

_TASK_PREFIX = re.compile(r"tasks\.[^.]+\.")


def task_prefix(key: str) -> str:
    """`tasks.NAME.` if the key starts so, or else nothing."""
    return match[0] if (match := _TASK_PREFIX.match(key)) else ""


def _as_section_type(annotation: Any) -> type[Section] | None:
    is_class = isinstance(annotation, type) and get_origin(annotation) is None
    return annotation if is_class and issubclass(annotation, Section) else None


def section_of(field: FieldInfo) -> type[Section] | None:
    """The field's type, if it is a section."""
    return _as_section_type(field.annotation)


def named_sections_of(field: FieldInfo) -> type[Section] | None:
    """The type of the field's values, if it maps names to sections."""
    if get_origin(field.annotation) is not dict:
        return None
    return _as_section_type(get_args(field.annotation)[1])


def holds_paths(annotation: Any) -> bool:
    return annotation is Path or any(map(holds_paths, get_args(annotation)))


class Entry(NamedTuple):
    """One key of a checked config."""

    key: str
    value: Any  # as JSON would hold it, with stand-ins for the URLs that have credentials
    is_default: bool
    field: FieldInfo
    effect: Effect
    needs: tuple[Needs, ...]  # each with a whole key
    section_type: type[Section]

    @property
    def description(self) -> str:
        return description_of(self.section_type, self.key.rpartition(".")[2])


def entries(
    section: Section, prefix: str = "", effect: Effect = FREE, needs: tuple[Needs, ...] = ()
) -> Iterator[Entry]:
    """`effect` and `needs` are those of the sections around this one."""
    fields = type(section).model_fields
    inner = {name for name, x in fields.items() if section_of(x) or named_sections_of(x)}
    values = each_string(hide_in_text, section.model_dump(mode="json", exclude=inner))
    for name, field in fields.items():
        key = prefix + name
        value = getattr(section, name)
        effects = (mark for mark in field.metadata if isinstance(mark, Effect))
        its_effect = next(effects, section.default_effect or effect)
        its_needs = needs + tuple(
            mark if "." in mark.key else dataclasses.replace(mark, key=prefix + mark.key)
            for mark in field.metadata
            if isinstance(mark, Needs)
        )
        if name not in inner:
            is_default = value == field.default
            yield Entry(key, values[name], is_default, field, its_effect, its_needs, type(section))
        elif isinstance(value, Section):
            yield from entries(value, f"{key}.", its_effect, its_needs)
        else:
            for member_name, member in value.items():
                yield from entries(member, f"{key}.{member_name}.", its_effect, its_needs)


def settings_of(section: Section, prefix: str = "") -> dict[str, Any]:
    """Each dotted key's value."""
    return {entry.key: entry.value for entry in entries(section, prefix)}


class PossibleKey(NamedTuple):
    """A key that some config could have. `*` stands for a name of the user's."""

    key: str
    field: FieldInfo
    choices: tuple[tuple[str, str], ...]  # the kinds under which it exists, each after its key
    section_type: type[Section]

    @property
    def description(self) -> str:
        return description_of(self.section_type, self.key.rpartition(".")[2])


def possible_keys(
    section_type: type[Section], prefix: str = "", choices: tuple[tuple[str, str], ...] = ()
) -> Iterator[PossibleKey]:
    """Of every kind of every component, so this imports them all."""
    if not issubclass(section_type, Component):
        yield from _keys_of_kind(section_type, prefix, choices)
        return
    for kind in section_type.registry.names():
        choice = (prefix + section_type.kind_key, kind)
        yield from _keys_of_kind(section_type.registry.get(kind), prefix, (*choices, choice))


def _keys_of_kind(
    section_type: type[Section], prefix: str, choices: tuple[tuple[str, str], ...]
) -> Iterator[PossibleKey]:
    for name, field in section_type.model_fields.items():
        key = prefix + name
        if inner := section_of(field):
            yield from possible_keys(inner, f"{key}.", choices)
            continue
        yield PossibleKey(key, field, choices, section_type)
        member = named_sections_of(field)
        if member and issubclass(member, Component):
            for kind in member.registry.names():
                yield from _keys_of_kind(member.registry.get(kind), f"{key}.{kind}.", choices)
        elif member:
            yield from possible_keys(member, f"{key}.*.", choices)
