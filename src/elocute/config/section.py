"""What the sections of the schema are made of."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from elocute.errors import ElocuteError
from elocute.files import expand_home

LARGEST = 10**12  # past this, products of settings overflow


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
    )


AnySection = TypeVar("AnySection", bound=Section)


def revised(section: AnySection, **changes: Any) -> AnySection:
    """A checked copy, with those of the changes that are not None."""
    given = {key: value for key, value in changes.items() if value is not None}
    try:
        return section.model_validate(section.model_dump() | given)
    except ValidationError as error:
        first = error.errors()[0]
        raise ElocuteError(f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from None


def _listed(value: Any) -> Any:
    if value is None:
        return []
    return value if isinstance(value, list | tuple) else [value]


def _absolute(path: Path) -> Path:
    return expand_home(path).resolve()


def _not_huge(number: float) -> float:
    if abs(number) > LARGEST:
        raise ValueError(f"{number} is too large; the limit is {LARGEST:.0e}")
    return number


_NotHuge = AfterValidator(_not_huge)
OneOrMore = BeforeValidator(_listed)
Location = Annotated[Path, AfterValidator(_absolute)]
Count = Annotated[int, Field(ge=0), _NotHuge]
Size = Annotated[int, Field(gt=0), _NotHuge]
Amount = Annotated[float, Field(ge=0), _NotHuge]
Positive = Annotated[float, Field(gt=0), _NotHuge]
Number = Annotated[float, _NotHuge]
Share = Annotated[float, Field(ge=0, lt=1)]
Probability = Annotated[float, Field(ge=0, le=1)]


def merge(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """Mappings merge key by key; anything else, a list too, is replaced."""
    merged = dict(base)
    for key, value in changes.items():
        both_nest = isinstance(value, Mapping) and isinstance(base.get(key), Mapping)
        merged[key] = merge(base[key], value) if both_nest else value
    return merged


def flatten(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat = {}
    for key, value in tree.items():
        if isinstance(value, Mapping) and value:
            flat.update(flatten(value, f"{prefix}{key}."))
        else:
            flat[f"{prefix}{key}"] = value
    return flat
