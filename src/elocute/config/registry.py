"""Components by name."""

import pkgutil
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

from elocute.config.plugins import load_installed_plugins
from elocute.runtime.errors import ElocuteError, suggestion

NAME_PATTERN = r"^[A-Za-z][A-Za-z0-9_-]*$"
Class = TypeVar("Class", bound=type)
_registered: dict[tuple[str, str], type] = {}  # users' classes, by family and name


class UnknownKind(ElocuteError):
    """No component has that name."""


class Registry:
    """The kinds of one family of components, such as the encoders."""

    def __init__(self, family: str, built_in: Mapping[str, str]) -> None:
        """Each built-in kind is a `module:Class` within elocute, imported on first use."""
        self.family = family
        self._built_in = {name: f"elocute.{target}" for name, target in built_in.items()}

    def built_in_names(self) -> list[str]:
        return list(self._built_in)

    def names(self) -> list[str]:
        return [*self._built_in, *self.plugin_names()]

    def check_name(self, name: str) -> None:
        if name not in self._built_in and name not in self.plugin_names():
            raise UnknownKind(
                f"there is no {self.family} named {name!r}.{suggestion(name, self.names())} The "
                f"choices are {', '.join(self.names())}. If it is a plugin, add --plugin FILE, or "
                "in Python import the code that registers it."
            )

    def get(self, name: str) -> Any:
        self.check_name(name)
        if name in self._built_in:
            return pkgutil.resolve_name(self._built_in[name])
        return _registered[self.family, name]

    def in_order_of_trial(self) -> Iterator[Any]:
        """Users' kinds first, so that one of theirs can claim a file that ours would take too.

        Each is imported only when its turn comes.
        """
        return map(self.get, (*self.plugin_names(), *self._built_in))

    def name_of(self, kind: type) -> str | None:
        target = f"{kind.__module__}:{kind.__qualname__}"
        names = [name for name, built_in in self._built_in.items() if built_in == target]
        names += [name for (_, name), registered in _registered.items() if registered is kind]
        return names[0] if names else None

    def add(self, name: str, kind: type) -> None:
        if not re.fullmatch(NAME_PATTERN, name):
            raise ValueError(f"{name!r} cannot name a component; use letters, digits, _ and -")
        if name in self._built_in:
            raise ValueError(f"{name!r} is a built-in {self.family}; choose another name")
        _registered[self.family, name] = kind

    def plugin_names(self) -> list[str]:
        load_installed_plugins()
        return [name for family, name in _registered if family == self.family]


def register(name: str) -> Callable[[Class], Class]:
    """A class decorator that lets configs and commands choose the class by `name`.

    The base class decides what it is: an `EncoderConfig`, a `HeadConfig`, a `Reader`, and so on.
    Registering a name again replaces the earlier class, as running a notebook's cell again should.
    """

    def decorate(kind: Class) -> Class:
        registry = getattr(kind, "registry", None)
        if not isinstance(registry, Registry):
            raise TypeError(
                f"{kind.__name__} is no component; register a subclass of a class such as "
                "elocute.extend.EncoderConfig"
            )
        registry.add(name, kind)
        return kind

    return decorate


def registrations() -> list[tuple[str, type]]:
    """What users have registered in this process."""
    return [(name, kind) for (_, name), kind in _registered.items()]
