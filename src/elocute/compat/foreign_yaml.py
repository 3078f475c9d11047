"""Another program's YAML, read with the line of each key at hand."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

from elocute.config.draft import Draft
from elocute.config.yaml_files import MAX_CHARACTERS, parse_yaml
from elocute.io.text import read_text
from elocute.runtime.errors import ElocuteError, suggestion
from elocute.runtime.messages import log

REQUIRED: Any = object()


class Foreign:
    free_key: ClassVar[str | None] = None  # under which that program takes any keys at all

    def __init__(self, values: Any, path: Path, lines: Mapping[str, int], prefix: str = "") -> None:
        self._path = path
        self._lines = lines
        self._prefix = prefix
        if not isinstance(values, Mapping | None):
            raise self.error("", "should hold keys and values")
        self.values = {str(key): value for key, value in (values or {}).items()}

    @classmethod
    def read(cls, path: Path) -> Self:
        tree, lines = parse_yaml(read_text(path, MAX_CHARACTERS), str(path), yes_is_true=True)
        return cls(tree, path, lines)

    def origin(self, key: str) -> str:
        name = self._prefix + key
        line = self._lines.get(name) or self._lines.get(self._prefix[:-1], 1)
        return f"{self._path}:{line}: {name.rstrip('.')}".removesuffix(": ")

    def error(self, key: str, problem: str) -> ElocuteError:
        return ElocuteError(f"{self.origin(key)} {problem}")

    def get(self, key: str, default: Any = REQUIRED) -> Any:
        if key not in self.values and default is REQUIRED:
            raise self.error(key, "is missing; add it")
        return self.values.get(key, default)

    def number(self, key: str, default: Any = REQUIRED, positive: bool = False) -> Any:
        value = self.get(key, default)
        if not isinstance(value, int | float) or not 0 <= value < 1e12 or (positive and not value):
            wanted = "a positive number" if positive else "a number"
            raise self.error(key, f"should be {wanted}, not {value!r}")
        return value

    def choice(self, key: str, meanings: Mapping[str, Any], default: Any = REQUIRED) -> Any:
        value = str(self.get(key, default))
        if value not in meanings:
            raise self.error(key, f"is {value}; use one of {', '.join(meanings)}")
        return meanings[value]

    def section(self, key: str, default: Any = REQUIRED) -> Self:
        return type(self)(self.get(key, default), self._path, self._lines, f"{self._prefix}{key}.")

    def refuse_others(self, known: Iterable[str]) -> None:
        known = list(known)
        for key in self.values:
            if key == self.free_key:
                if self.values[key]:
                    self.without_effect(key, "only a script of your own could read it")
            elif key not in known:
                raise self.error(key, f"is an unknown key.{suggestion(key, known)}")

    def without_effect(self, key: str, why: str) -> None:
        log.warning("%s has no effect: %s", self.origin(key), why)

    def copy(self, draft: Draft, keys: Mapping[str, tuple[str, Any]], also: str = "") -> None:
        """`keys` maps theirs to ours and a default. Any other key, unless in `also`, is refused."""
        self.refuse_others([*keys, *also.split()])
        for theirs, (ours, default) in keys.items():
            draft.set(ours, self.get(theirs, default), self.origin(theirs))
