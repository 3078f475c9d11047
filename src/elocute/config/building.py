"""Settings -> checked sections, with each mistake traced to the line that made it."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple, get_args

from pydantic import ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import ErrorDetails

from elocute.config.draft import Author, Setting
from elocute.config.keys import holds_paths, named_sections_of, section_of, task_prefix
from elocute.config.marks import CONSENT, MAYBE_PATH
from elocute.config.registry import UnknownKind
from elocute.config.section import AnySection, Component, Section
from elocute.config.trees import first_name, merge, overlap, unflatten
from elocute.io.paths import expand_home
from elocute.io.urls import is_url
from elocute.runtime.credentials import each_string, reveal_in_text
from elocute.runtime.errors import ElocuteError, listing, suggestion

_UNION_MEMBERS = ("constrained-", "literal[", "function-", "dict[", "list[", "[key]")


class _Choice(NamedTuple):
    """The kind of the component that a key is in."""

    key: str
    kind: str
    layer: int  # of the setting that chose it
    is_users: bool

    def __str__(self) -> str:
        return f"{self.key} is {self.kind}"


class Builder:
    """Builds sections, and remembers what became of each setting.

    A key that the chosen kind lacks is refused, unless it was set before that kind was chosen, as
    by a recipe. Then it is dropped.
    """

    def __init__(
        self, known_keys: Callable[[], Iterable[str]] = tuple, kinds_may_change: bool = False
    ) -> None:
        """`known_keys` gives the keys to suggest in place of a wrong one.

        While `kinds_may_change`, a key of another kind waits, unless the user chose this one.
        """
        self.deciding: dict[str, Setting] = {}  # the setting that gave each key its value
        self.dropped: list[tuple[Setting, str]] = []  # each with the reason
        self.waiting: dict[str, Setting] = {}  # for a kind that has their keys
        self._known_keys = known_keys
        self._kinds_may_change = kinds_may_change
        self._problems: list[str] = []

    def build(
        self, section_type: type[AnySection], settings: list[Setting], prefix: str = ""
    ) -> AnySection:
        """The settings' keys all start with `prefix`."""
        tree = self._section(section_type, settings, prefix, None)
        if not self._problems:
            try:
                return section_type.model_validate(tree)
            except ValidationError as error:
                # A union reports once for each of its members, and the first says it best.
                explained = [self._explain(x, prefix, settings) for x in reversed(error.errors())]
                self._problems += reversed(dict(explained).values())
        problems = list(dict.fromkeys(self._problems))
        raise ElocuteError(
            problems[0] if len(problems) == 1 else f"the config has problems:{listing(problems)}"
        )

    def _section(
        self,
        section_type: type[Section],
        settings: list[Setting],
        prefix: str,
        choice: _Choice | None,
        default_kind: str | None = None,
    ) -> dict[str, Any]:
        tree: dict[str, Any] = {}
        settings = self._within(section_type, settings, prefix)
        if issubclass(section_type, Component):
            kind_key = prefix + section_type.kind_key
            chooser = next((x for x in reversed(settings) if x.key == kind_key), None)
            kind = str(chooser.value) if chooser else default_kind or section_type.default_kind()
            is_users = bool(chooser and chooser.author is Author.USER)
            choice = _Choice(kind_key, kind, chooser.layer if chooser else 0, is_users)
            tree[section_type.kind_key] = kind
            try:
                section_type = section_type.registry.get(kind)
            except UnknownKind as error:
                origin = next((x.origin for x in (chooser, *settings) if x), "config")
                self._problems.append(f"{origin}: {kind_key}: {error}")
                return tree
        for name, group in _by_next_name(settings, prefix).items():
            field = section_type.model_fields.get(name)
            if field is None:
                for setting in group:
                    self._drop_or_refuse(setting, choice)
            elif allowed := [setting for setting in group if _may_set(setting, field)]:
                tree[name] = self._field(field, allowed, prefix + name, choice)
        return tree

    def _within(
        self, section_type: type[Section], settings: list[Setting], prefix: str
    ) -> list[Setting]:
        """Those that set a key inside. `model.head=ctc` is short for `model.head.kind=ctc`."""
        inside = []
        for setting in settings:
            if setting.key.startswith(prefix):
                inside.append(setting)
            elif issubclass(section_type, Component) and isinstance(setting.value, str):
                inside.append(setting._replace(key=prefix + section_type.kind_key))
            elif setting.value != {}:
                self._problems.append(
                    f"{setting.origin}: {setting.spelling} is a section, so it should hold keys, "
                    f"not {setting.value!r}"
                )
        return inside

    def _field(
        self, field: FieldInfo, settings: list[Setting], key: str, choice: _Choice | None
    ) -> Any:
        if section_type := section_of(field):
            return self._section(section_type, settings, f"{key}.", choice)
        if member_type := named_sections_of(field):
            return {
                name: self._section(member_type, group, f"{key}.{name}.", choice, name)
                for name, group in members(settings, key).items()
            }
        self.deciding[key] = settings[-1]
        tree: dict[str, Any] = {}
        for setting in settings:
            inner_key = "value" + setting.key.removeprefix(key)
            tree = merge(tree, unflatten({inner_key: _value_of(setting, field)}))
        return tree["value"]

    def _drop_or_refuse(self, setting: Setting, choice: _Choice | None) -> None:
        if setting.author is not Author.USER:
            self.dropped.append((setting, str(choice)))
            return
        key = setting.key.removeprefix(task_prefix(setting.key))
        known = list(dict.fromkeys(name.removeprefix("tasks.*.") for name in self._known_keys()))
        if not (choice and key in known):
            prefix = task_prefix(setting.spelling)
            nearest = _nearest_key(prefix + key, [prefix + name for name in known])
            self._problems.append(f"{setting.origin}: unknown key {setting.spelling}.{nearest}")
        elif setting.layer < choice.layer:
            self.dropped.append((setting, str(choice)))
        elif self._kinds_may_change and not choice.is_users:
            self.waiting[setting.key] = setting
        else:
            self._problems.append(
                f"{setting.origin}: {setting.spelling} does not apply, since {choice}; leave it out"
            )

    def _explain(
        self, details: ErrorDetails, prefix: str, settings: list[Setting]
    ) -> tuple[str, str]:
        """The key that is at fault, and the message."""
        names = (str(name) for name in details["loc"] if not str(name).startswith(_UNION_MEMBERS))
        key = (prefix + ".".join(names)).removesuffix(".")
        related = [x for x in settings if overlap(x.key, key)]
        origin = related[-1].origin if related else "config"
        spelling = self.deciding[key].spelling if key in self.deciding else key
        if details["type"] == "value_error":
            where = [origin, spelling] if key else []
            return key, ": ".join([*where, str(details["ctx"]["error"])])
        if details["type"] == "extra_forbidden":
            return key, f"{origin}: unknown key {key}"
        if details["type"] == "missing":
            return key, f"{key} has no default; give it a value"
        wanted = details["msg"].replace("Input should", "should", 1)
        if details["type"] == "model_type":
            wanted = "should hold keys"
        elif details["type"] == "path_type":
            wanted = "should be a path"
        wanted = wanted[0].lower() + wanted[1:]
        return key, f"{origin}: {spelling} {wanted}, not {details['input']!r}"


def _may_set(setting: Setting, field: FieldInfo) -> bool:
    return CONSENT not in field.metadata or setting.author in (Author.USER, Author.SETTLED)


def _by_next_name(settings: Iterable[Setting], prefix: str) -> dict[str, list[Setting]]:
    groups: dict[str, list[Setting]] = {}
    for setting in settings:
        groups.setdefault(first_name(setting.key.removeprefix(prefix)), []).append(setting)
    return groups


def members(settings: list[Setting], key: str) -> dict[str, list[Setting]]:
    """The settings of each member of the mapping `key`, such as `loggers`, by the member's name.

    `loggers=wandb` and `loggers=[wandb,mlflow]` add members. Null removes a member, or all.
    """
    kept: list[Setting] = []
    for setting in settings:
        is_whole = setting.key == key
        is_member = setting.key.rpartition(".")[0] == key
        if setting.value is None and (is_whole or is_member):
            kept = [x for x in kept if not overlap(x.key, setting.key)]
        elif is_whole:
            names = setting.value if isinstance(setting.value, list | Mapping) else [setting.value]
            kept += [setting._replace(key=f"{key}.{name}", value={}) for name in names]
        else:
            kept.append(setting)
    groups = _by_next_name(kept, f"{key}.")
    # A default fills a member in, but does not bring it about.
    wanted = _by_next_name((x for x in kept if x.author is not Author.DEFAULT), f"{key}.")
    return {name: groups[name] for name in wanted}


def _under(folder: Path, value: Any) -> Any:
    if isinstance(value, list):
        return [_under(folder, item) for item in value]
    if isinstance(value, Mapping):
        return {_under(folder, path): member for path, member in value.items()}
    is_path = isinstance(value, str) and not is_url(value)
    return str(folder / expand_home(value)) if is_path else value


def _value_of(setting: Setting, field: FieldInfo) -> Any:
    """Its relative paths start beside the file that gave it."""
    value, folder = setting.value, setting.folder
    # On a command line `none` is null, except for a key that has that word among its choices.
    if value is None and "none" in get_args(field.annotation):
        return "none"
    is_file = folder and MAYBE_PATH in field.metadata and (folder / str(value)).exists()
    if folder and (is_file or holds_paths(field.annotation)):
        value = _under(folder, value)
    return each_string(reveal_in_text, value)


def _nearest_key(unknown: str, keys: list[str]) -> str:
    name = unknown.rpartition(".")[2]
    misplaced = [key for key in keys if key.rpartition(".")[2] == name]
    if misplaced:
        return suggestion(unknown, misplaced) or f" Did you mean {misplaced[0]}?"
    return suggestion(unknown, keys)
