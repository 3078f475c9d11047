"""Recipes, files and `key=value` overrides -> a checked Config."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, get_args

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from elocute.config.schema import Config
from elocute.config.section import flatten, merge
from elocute.config.yaml_files import parse_yaml
from elocute.errors import ElocuteError, listing, suggestion
from elocute.files import expand_home, read_text

COMMAND_LINE = "command line"
ALIASES = {
    "train.save_interval_seconds": "checkpoint.every_seconds",
    "train.save_max_to_keep": "checkpoint.keep_last",
    "train.save_keep_checkpoint_every_n_hours": "checkpoint.keep_every_hours",
    "train.enqueue_max_steps": "train.job_steps",
    "train.start_up_delay_steps": "parallel.start_up_delay_steps",
    "train.tpu_steps_per_loop": "parallel.tpu_steps_per_loop",
    "train.tpu_device_order_mode": "parallel.tpu_device_order_mode",
}
_OFF_UNLESS_POSITIVE = ("train.enqueue_max_steps", "train.save_keep_checkpoint_every_n_hours")
_KEYED_BY_PATH = "train.init_from_checkpoint_rules"
_FREE_KEYS = (_KEYED_BY_PATH, "train.class_weights")  # their own keys may hold dots
_PATH_KEYS = re.compile(
    r"(tasks\.[^.]+\.)?(data\.(train|valid|root)|tokenizer\.path|augment\.(noise|reverb)|pretrain\.phrases)"
)


@dataclass
class Draft:
    """Settings on their way to a Config, and where each came from."""

    tree: dict[str, Any] = field(default_factory=dict)
    origins: dict[str, str] = field(default_factory=dict)
    files: list[str] = field(default_factory=list)
    notes: dict[str, Any] = field(default_factory=dict)  # for the provenance

    def set(self, key: str, value: Any, origin: str, folder: Path | None = None) -> None:
        """`folder` is what relative paths start from, if not the working directory."""
        if key in _OFF_UNLESS_POSITIVE and re.fullmatch(r"-.*|0(\.0*)?", str(value)):
            value = None
        key = ALIASES.get(key, key)
        if folder and key == _KEYED_BY_PATH and isinstance(value, Mapping):
            value = {_under(folder, path): rules for path, rules in value.items()}
        elif folder and _PATH_KEYS.fullmatch(key):
            value = _under(folder, value)
        elif key == "train.class_weights" and isinstance(value, Mapping):
            value = {str(label): weight for label, weight in value.items()}
        elif folder and key.endswith("model.init") and (folder / str(value)).exists():
            value = _under(folder, value)  # otherwise it may be a hub's name
        for part in reversed(key.split(".")):
            value = {part: value}
        self.tree = merge(self.tree, value)
        self.origins[key] = origin

    def update(
        self,
        tree: Mapping[Any, Any],
        source: str,
        lines: Mapping[str, int] | None = None,
        folder: Path | None = None,
        prefix: str = "",
    ) -> None:
        for name, value in tree.items():
            key = f"{prefix}{name}"
            if isinstance(value, Mapping) and value and key not in _FREE_KEYS:
                self.update(value, source, lines, folder, f"{key}.")
            else:
                origin = f"{source}:{lines[key]}" if lines and key in lines else source
                self.set(key, value, origin, folder)

    def override(self, overrides: Iterable[str]) -> None:
        for override in overrides:
            key, equals, text = override.partition("=")
            if not equals or not key.strip():
                raise ElocuteError(
                    f"{override!r} is not a setting; write key=value, as optim.lr=1e-3"
                )
            self.update({key.strip(): parse_value(text, key)}, COMMAND_LINE)

    def build(self) -> Config:
        try:
            return Config.model_validate(self.tree)
        except ValidationError as error:
            problems: dict[str, str] = {}
            for details in error.errors():
                key, text = self._explain(details)
                problems.setdefault(key, text)  # a union reports once for each of its members
            found = list(problems.values())
            message = found[0] if len(found) == 1 else f"the config has problems:{listing(found)}"
            raise ElocuteError(message) from None

    def _explain(self, details: ErrorDetails) -> tuple[str, str]:
        key = ".".join(str(part) for part in details["loc"] if not _is_union_member(part))
        related = (
            origin
            for name, origin in reversed(self.origins.items())
            if f"{name}.".startswith(f"{key}.") or key.startswith(f"{name}.")
        )
        origin = next(related, "config")
        if details["type"] == "extra_forbidden":
            unknown = next(iter(flatten({key: details["input"]})))
            return key, f"{origin}: unknown key {unknown}.{_nearest_key(unknown)}"
        if details["type"] == "value_error":
            return key, ": ".join(filter(None, [origin, key, str(details["ctx"]["error"])]))
        wanted = details["msg"].replace("Input should", "should", 1)
        if details["type"] == "model_type":
            wanted = "is a section, so it should hold keys"
        elif details["type"] == "path_type":
            wanted = "should be a path"
        return key, f"{origin}: {key} {wanted[0].lower()}{wanted[1:]}, not {details['input']!r}"


def _is_union_member(part: str | int) -> bool:
    return str(part).startswith(("constrained-", "literal[", "function-", "dict[", "[key]"))


def _under(folder: Path, value: Any) -> Any:
    if isinstance(value, list):
        return [_under(folder, item) for item in value]
    return str(folder / expand_home(value)) if isinstance(value, str) else value


def parse_value(text: str, key: str) -> Any:
    """Scalars stay text, for the schema to convert: a path may hold anything."""
    if text.strip().lower() in ("", "null", "none"):
        return None
    return parse_yaml(text, key)[0] if text.lstrip()[0] in "[{" else text


def schema_keys(model: type[BaseModel] = Config, prefix: str = "") -> dict[str, Any]:
    """Every dotted key with its pydantic field; `*` stands for a name of the user's."""
    keys = {}
    for name, info in model.model_fields.items():
        inner = get_args(info.annotation)[-1:] or (None,)
        if isinstance(info.annotation, type) and issubclass(info.annotation, BaseModel):
            keys.update(schema_keys(info.annotation, f"{prefix}{name}."))
            continue
        keys[prefix + name] = info
        if isinstance(inner[0], type) and issubclass(inner[0], BaseModel):
            keys.update(schema_keys(inner[0], f"{prefix}{name}.*."))
    return keys


def _nearest_key(unknown: str) -> str:
    task = re.match(r"tasks\.([^.]+)\.", unknown)
    keys = [key.replace("*", task[1]) if task else key for key in schema_keys()]
    keys = [key for key in keys if "*" not in key]
    misplaced = [key for key in keys if key.rpartition(".")[2] == unknown.rpartition(".")[2]]
    if misplaced:
        return suggestion(unknown, misplaced) or f" Did you mean {misplaced[0]}?"
    return suggestion(unknown, keys)


@dataclass(frozen=True)
class Loader:
    recipes: Mapping[str, Path] = field(default_factory=dict)
    foreign: Mapping[str, Callable[[Draft, Path], None]] = field(default_factory=dict)
    """Readers of other programs' files, by suffix."""

    def read(self, source: str | Path | Mapping[str, Any]) -> Draft:
        """`source` is a recipe's name, a file or a mapping; the last two may say `extends`."""
        draft = Draft()
        if isinstance(source, Mapping):
            self._apply(draft, source, {}, ())
        else:
            self._apply_file(draft, str(source), ())
        return draft

    def _apply_file(self, draft: Draft, name: str, chain: tuple[Path, ...]) -> None:
        """`chain` holds the files that led here."""
        folder = chain[-1].parent if chain else Path.cwd()
        path = (self.recipes.get(name) or folder / expand_home(name)).resolve()
        if not path.is_file():
            where = f"{chain[-1]}: extends: " if chain else ""
            raise ElocuteError(
                f"{where}{name} is neither a file nor a recipe.{suggestion(name, self.recipes)} "
                f"The recipes are: {', '.join(self.recipes)}."
            )
        if path in chain:
            raise ElocuteError(f"{chain[-1]}: extending {name} leads back here; break the loop")
        if path.suffix.lower() in self.foreign:
            self.foreign[path.suffix.lower()](draft, path)
        else:
            tree, lines = parse_yaml(read_text(path), str(path))
            if not isinstance(tree, Mapping):
                raise ElocuteError(
                    f"{path}:1: a config holds lines such as `extends: conformer-tiny`"
                )
            self._apply(draft, tree, lines, (*chain, path))
        draft.files.append(str(path))

    def _apply(
        self,
        draft: Draft,
        tree: Mapping[str, Any],
        lines: Mapping[str, int],
        chain: tuple[Path, ...],
    ) -> None:
        parents = tree.get("extends") or []
        for parent in parents if isinstance(parents, list) else [parents]:
            self._apply_file(draft, str(parent), chain)
        own = {key: value for key, value in tree.items() if key != "extends"}
        if chain:
            draft.update(own, str(chain[-1]), lines, chain[-1].parent)
        else:
            draft.update(own, "config")
