"""Settings on their way to a checked config: what was said, in what order, and by whom."""

import copy
import enum
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from elocute.config.released import BEFORE_THE_KEY, in_todays_keys
from elocute.config.yaml_files import parse_yaml
from elocute.runtime.errors import ElocuteError

COMMAND_LINE = "command line"
# Mappings whose own keys are data, and may hold dots.
_KEYED_BY_DATA = ("init_from_checkpoint_rules", "class_weights")


class Author(enum.Enum):
    DEFAULT = enum.auto()  # a default, as it was when the run began
    RECIPE = enum.auto()
    USER = enum.auto()
    RUN = enum.auto()  # learnt or stored by a run, or set by a program of ours
    SETTLED = enum.auto()  # part of a whole config that has been built once already


class Setting(NamedTuple):
    key: str  # today's name for it
    value: Any
    origin: str  # a file and its line, or a flag
    spelling: str  # the key as it was written
    author: Author
    layer: int  # counts the files and the lists of overrides so far
    folder: Path | None = None  # where its relative paths start, if not in the working directory
    recipe: str | None = None
    is_correction: bool = False  # release 0.1 did otherwise, and its runs go on as they began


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
    has_learnt: bool = False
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
        self._add({key: value}, origin, {}, folder, author)

    def correct(self, key: str, value: Any, origin: str, author: Author = Author.USER) -> None:
        """As `set`, but not for a run that release 0.1 began."""
        count = len(self.settings)
        self.set(key, value, origin, author=author)
        self.settings[count:] = [x._replace(is_correction=True) for x in self.settings[count:]]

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
        self._add(tree, origin, lines or {}, folder, author)

    def override(self, overrides: Iterable[str]) -> None:
        self._layer += 1
        for override in overrides:
            key, equals, text = override.partition("=")
            if not equals or not key.strip():
                raise ElocuteError(
                    f"{override!r} is not a setting; write key=value, as optim.lr=1e-3"
                )
            self.set(key.strip(), parse_value(text, key), COMMAND_LINE)
            self.overrides.append(override)

    def _add(
        self,
        tree: Mapping[Any, Any],
        source: str,
        lines: Mapping[str, int],
        folder: Path | None,
        author: Author,
        prefix: str = "",
    ) -> None:
        for name, value in tree.items():
            spelling = f"{prefix}{name}"
            if isinstance(value, Mapping) and spelling.endswith(_KEYED_BY_DATA):
                value = {str(data): member for data, member in value.items()}
            elif isinstance(value, Mapping) and value:
                self._add(value, source, lines, folder, author, f"{spelling}.")
                continue
            origin = f"{source}:{lines[spelling]}" if spelling in lines else source
            self.settings += [
                Setting(key, meaning, origin, spelling, author, self._layer, folder)
                for key, meaning in in_todays_keys(spelling, value)
            ]

    def values(self) -> dict[str, Any]:
        """The last value given to each key."""
        return {setting.key: setting.value for setting in self.settings}

    def followed_by(self, settings: Mapping[str, Any], origin: str) -> "Draft":
        """A copy, in which some settings that a run has learnt have the last word."""
        draft = copy.copy(self)
        draft.settings = list(self.settings)
        draft.update(settings, origin, author=Author.RUN)
        draft.has_learnt = True
        return draft

    def recipes(self) -> dict[str, dict[str, Any]]:
        """The settings of each recipe that was read."""
        recipes: dict[str, dict[str, Any]] = {}
        for setting in self.settings:
            if setting.recipe:
                recipe = recipes.setdefault(setting.recipe, {})
                recipe.pop(setting.key, None)  # so that it moves to the end
                recipe[setting.key] = setting.value
        return recipes

    def as_stored(self) -> "Draft":
        """A copy of a run's own config, in which the keys that came later do as it did."""
        draft = copy.copy(self)
        draft.settings = _earlier_defaults(BEFORE_THE_KEY) + self.settings
        return draft

    def uncorrected(self) -> "Draft":
        """A copy, for a run that release 0.1 began."""
        draft = copy.copy(self)
        draft.settings = [setting for setting in self.settings if not setting.is_correction]
        return draft

    def as_begun(
        self, recipes: Mapping[str, Mapping[str, Any]], defaults: Mapping[str, Any]
    ) -> "Draft":
        """A copy, with the recipes and the defaults of the time when some run began."""
        draft = copy.copy(self)
        draft.settings = _earlier_defaults({**BEFORE_THE_KEY, **defaults})
        previous = None
        for setting in self.settings:
            if setting.recipe is None or setting.recipe not in recipes:
                draft.settings.append(setting)
            elif setting.recipe != previous:
                origin = f"the recipe {setting.recipe}"
                stored = _stored(recipes[setting.recipe], origin, Author.RECIPE, setting.layer)
                draft.settings += [x._replace(recipe=setting.recipe) for x in stored]
            previous = setting.recipe
        return draft


def _earlier_defaults(defaults: Mapping[str, Any]) -> list[Setting]:
    return _stored(defaults, "an earlier default", Author.DEFAULT, layer=0)


def _stored(settings: Mapping[str, Any], origin: str, author: Author, layer: int) -> list[Setting]:
    draft = Draft(_layer=layer)
    for key, value in settings.items():
        draft.set(key, value, origin, author=author)
    return draft.settings
