"""Another toolkit's config, as an importer reads it."""

from typing import Any

from elocute.runtime.errors import ElocuteError


class Settings:
    """A section, whose values are checked as they are read."""

    def __init__(self, values: Any, model: str, prefix: str = "") -> None:
        self._values = values if isinstance(values, dict) else {}
        self._model = model
        self._prefix = prefix

    def __bool__(self) -> bool:
        return bool(self._values)

    def __contains__(self, key: str) -> bool:
        return key in self._values

    def section(self, key: str) -> "Settings":
        return Settings(self._values.get(key), self._model, f"{self._prefix}{key}.")

    def get(self, key: str, kind: type, default: Any = None) -> Any:
        value = self._values.get(key)
        value = default if value is None else value
        if not isinstance(value, int | float if kind is float else kind):
            article = "an" if kind is int else "a"
            raise ElocuteError(
                f"{self._model} has {self._prefix}{key}: {value!r} in its config, where there "
                f"should be {article} {kind.__name__}; is it whole?"
            )
        return value

    def expect(self, key: str, *allowed: Any, absent: Any = ...) -> Any:
        """The value, which must be `allowed`. A missing one is `absent`, or else the first."""
        value = self._values.get(key, allowed[0] if absent is ... else absent)
        if value not in allowed:
            raise ElocuteError(
                f"{self._model} has {self._prefix}{key}: {value}, a variant that is not "
                f"supported; it must be {' or '.join(map(str, allowed))}"
            )
        return value

    def expect_all(self, usual: dict[str, Any]) -> None:
        """A tuple stands for any of its values."""
        for key, value in usual.items():
            allowed = value if isinstance(value, tuple) else (value,)
            self.expect(key, *allowed)
