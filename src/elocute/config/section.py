"""Sections, components, and the types of their keys."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ModelWrapValidatorHandler,
    ValidationError,
    model_validator,
)

from elocute.config.marks import Effect
from elocute.config.registry import NAME_PATTERN, Registry
from elocute.io.paths import expand_home
from elocute.io.urls import is_url, path_or_url
from elocute.runtime.credentials import hide
from elocute.runtime.errors import ElocuteError

LARGEST = 10**12  # past this, products of settings overflow


class Checked(BaseModel):
    """Typed values that do not change, with unknown keys refused."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        defer_build=True,  # most commands use few of them
    )


class Section(Checked):
    """A group of config keys. A field's docstring describes its key."""

    default_effect: ClassVar[Effect | None] = None  # for fields without a mark


class Component(Section):
    """A section that comes in kinds, each a registered subclass with its own keys.

    A family's base class names the `registry`. The default of its `kind_key` is the default kind.
    """

    registry: ClassVar[Registry]
    kind_key: ClassVar[str] = "kind"

    @classmethod
    def default_kind(cls) -> str:
        return cls.model_fields[cls.kind_key].default

    @model_validator(mode="wrap")
    @classmethod
    def _as_its_kind(cls, value: Any, handler: ModelWrapValidatorHandler[Self]) -> Self:
        if not isinstance(value, Mapping):
            return handler(value)
        kind = value.get(cls.kind_key) or cls.registry.name_of(cls) or cls.default_kind()
        named = {**value, cls.kind_key: kind}
        chosen = cls.registry.get(kind)
        is_subclass = chosen is not cls and issubclass(chosen, cls)
        return chosen.model_validate(named) if is_subclass else handler(named)


def nested() -> Any:
    """The default of a field that is a section: that section's own defaults."""
    return Field(default={}, validate_default=True)


AnySection = TypeVar("AnySection", bound=Section)


def replace_keys(section: AnySection, **changes: Any) -> AnySection:
    """A checked copy, with those of the changes that are not None."""
    given = {key: value for key, value in changes.items() if value is not None}
    try:
        return section.model_validate(dict(section) | given)
    except ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        problem = first["msg"].removeprefix("Value error, ")
        raise ElocuteError(f"{where}: {problem}" if where else problem) from None


def _listed(value: Any) -> Any:
    if value is None:
        return []
    return value if isinstance(value, list | tuple) else [value]


def _without_credentials(value: Any) -> Any:
    """Before pathlib, which would change a signature that has two slashes in a row."""
    return hide(value) if isinstance(value, str) else value


def _absolute(path: Path) -> Path:
    return path_or_url(path) if is_url(str(path)) else expand_home(path).resolve()


def _not_huge(number: float) -> float:
    if abs(number) > LARGEST:
        raise ValueError(f"{number} is too large; the limit is {LARGEST:.0e}")
    return number


def _compiles(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"{pattern!r} is not a regular expression: {error}") from None
    return pattern


_NotHuge = AfterValidator(_not_huge)
OneOrMore = BeforeValidator(_listed)
Location = Annotated[Path, BeforeValidator(_without_credentials), AfterValidator(_absolute)]
"""The type of a key that names a path. A relative one starts beside the file that gives it."""
Name = Annotated[str, Field(pattern=NAME_PATTERN)]
Regex = Annotated[str, AfterValidator(_compiles)]
Count = Annotated[int, Field(ge=0), _NotHuge]
Size = Annotated[int, Field(gt=0), _NotHuge]
Amount = Annotated[float, Field(ge=0), _NotHuge]
Positive = Annotated[float, Field(gt=0), _NotHuge]
Number = Annotated[float, _NotHuge]
Fraction = Annotated[float, Field(ge=0, lt=1)]
Probability = Annotated[float, Field(ge=0, le=1)]
