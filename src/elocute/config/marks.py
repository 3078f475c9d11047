"""What a key does to a run, said on its field: `width: Annotated[int, SHAPE] = 128`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Effect:
    """What changing a key would do to a run that has begun.

    On a section, it holds for each key inside that has no effect of its own.
    """

    name: str
    obstacle: str | None = None  # why a run cannot resume under such a change


SHAPE = Effect("shape", "the saved weights would not fit")
"""Gives the weights their shapes or their meaning. A new run takes it from `model.init`."""
HABIT = Effect("habit", "the weights were trained under it")
"""A new run takes it from `model.init`, unless the user or the recipe sets it."""
FIXED = Effect("fixed", "the saved weights would not fit")
"""A run keeps it, but a new run that starts from this one may choose again."""
ORDER = Effect("order", "the place in the data would be lost")
"""Decides which examples each step gets."""
OPTIMIZER_STATE = Effect("optimizer state", "the optimizer's state would not fit")
"""Decides what the optimizer stores."""
START = Effect("start")
"""Read only when a run begins. It may change later, as when a project moves, to no effect."""
FREE = Effect("free")
"""May change whenever a run resumes."""


@dataclass(frozen=True)
class Needs:
    """Marks a key that has an effect only under some values of another."""

    key: str
    """The other key: a name in the same section, or a whole dotted key."""
    holds: Callable[[Any], bool] = bool
    """Whether a value of it gives the marked key an effect."""
    reason: str | None = None
    """What a warning says in place of that value."""


def unset(key: str) -> Needs:
    return Needs(key, lambda value: value is None or value == [])


def among(key: str, *values: Any) -> Needs:
    return Needs(key, lambda value: value in values)


def unless(key: str, *values: Any) -> Needs:
    return Needs(key, lambda value: value not in values)


@dataclass(frozen=True)
class Flag:
    name: str


COMMON = Flag("common")
"""One of the few keys that `elocute init` writes out."""
MAYBE_PATH = Flag("maybe a path")
"""Text that is a path if there is such a file. A field of the type `Location` always is one."""
CONSENT = Flag("consent")
"""Lets a run start commands or send data, so only the user may set it, and not a run's folder."""
