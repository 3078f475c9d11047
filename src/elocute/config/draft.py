"""Settings on their way to a checked config: what was said, in what order, and by whom."""

import enum
import itertools
import pkgutil
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from elocute.config.components import FOREIGN_KEYS
from elocute.config.trees import flatten
from elocute.config.yaml_files import parse_yaml
from elocute.runtime.errors import ElocuteError


class Author(enum.Enum):
    DEFAULT = enum.auto()  # a default, as it was when the run began
    RECIPE = enum.auto()
    USER = enum.auto()
    RUN = enum.auto()  # taken from model.init, or chosen by fine-tuning or a program of ours
    SETTLED = enum.auto()  # part of a whole config that has been built once already


class Setting(NamedTuple):
    key: str
    value: Any
    origin: str  # a file and its line, or a flag
    spelling: str  # the key as it was written
    author: Author
    layer: int  # counts the files and the lists of overrides so far
    folder: Path | None = None  # where its relative paths start, if not in the working directory
    recipe: str | None = None


def parse_value(text: str, key: str) -> Any:
    """Scalars stay text, for the schema to convert: a path may hold anything."""
    if text.strip().lower() in ("", "null", "none"):
        return None
    return parse_yaml(text, key)[0] if text.lstrip()[0] in "[{" else text


@dataclass
class Draft:
    """Later settings win."""

    settings: list[Setting] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    overrides: list[str] = field(default_factory=list)
    notes: dict[str, Any] = field(default_factory=dict)  # for the provenance
    _layer: int = 0

    def set(
        self,
        key: str,
        value: Any,
        origin: str,
        folder: Path | None = None,
        author: Author = Author.USER,
    ) -> None:
        """A mapping sets each key in it."""
        as_our_setting = pkgutil.resolve_name(FOREIGN_KEYS).as_our_setting
        for spelling, written in flatten({key: value}).items():
            ours, meant = as_our_setting(spelling, written)
            self.settings.append(
                Setting(ours, meant, origin, spelling, author, self._layer, folder)
            )

    def update(
        self,
        tree: Mapping[Any, Any],
        origin: str,
        lines: Mapping[str, int] | None = None,
        folder: Path | None = None,
        author: Author = Author.USER,
    ) -> None:
        """Adds a layer: a file's settings, with their `lines`, or any others that go together."""
        self._layer += 1
        for key, value in flatten(tree).items():
            where = f"{origin}:{lines[key]}" if lines and key in lines else origin
            self.set(key, value, where, folder, author)

    def override(self, overrides: Iterable[str]) -> None:
        self._layer += 1
        for override in overrides:
            key, equals, text = override.partition("=")
            if not equals or not key.strip():
                raise ElocuteError(
                    f"{override!r} is not a setting; write key=value, as optim.lr=1e-3"
                )
            self.set(key.strip(), parse_value(text, key), "command line")
            self.overrides.append(override)

    def values(self) -> dict[str, Any]:
        """The last value given to each key."""
        return {setting.key: setting.value for setting in self.settings}

    def copy(self) -> "Draft":
        return replace(self, settings=list(self.settings), overrides=list(self.overrides))

    def recipes(self) -> dict[str, dict[str, Any]]:
        """The settings of each recipe that was read."""
        recipes: dict[str, dict[str, Any]] = {}
        for setting in self.settings:
            if setting.recipe:
                recipe = recipes.setdefault(setting.recipe, {})
                recipe.pop(setting.key, None)  # so that it moves to the end
                recipe[setting.key] = setting.value
        return recipes

    def as_begun(
        self, recipes: Mapping[str, Mapping[str, Any]], defaults: Mapping[str, Any]
    ) -> "Draft":
        """A copy, with the recipes and the defaults of the time when some run began."""
        settings = _stored(defaults, "an earlier default", Author.DEFAULT, layer=0)
        for name, todays in itertools.groupby(self.settings, lambda setting: setting.recipe):
            if name and name in recipes:
                layer = next(todays).layer
                stored = _stored(recipes[name], f"the recipe {name}", Author.RECIPE, layer)
                settings += [setting._replace(recipe=name) for setting in stored]
            else:
                settings += todays
        return replace(self, settings=settings)


def _stored(values: Mapping[str, Any], origin: str, author: Author, layer: int) -> list[Setting]:
    flat = flatten(values)
    return [Setting(key, value, origin, key, author, layer) for key, value in flat.items()]
