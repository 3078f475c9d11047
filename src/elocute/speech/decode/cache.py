"""Keeps what is slow to make from one request to the next, such as an n-gram model's tables."""

import threading
from collections.abc import Callable, Hashable
from typing import Any, Self, TypeVar

Value = TypeVar("Value")
_MOST_ENTRIES = 8


class Cache:
    """Each value is made once, however many threads ask. Those used longest ago are dropped."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._entries: dict[Hashable, tuple[threading.Lock, list[Any]]] = {}

    def __reduce__(self) -> tuple[type[Self], tuple[()]]:
        """A copy of a model starts with an empty one."""
        return type(self), ()

    def get(self, key: Hashable, make: Callable[[], Value]) -> Value:
        with self._lock:
            making, made = self._entries.pop(key, (threading.Lock(), []))
            self._entries[key] = making, made
            if len(self._entries) > _MOST_ENTRIES:
                del self._entries[next(iter(self._entries))]
        with making:  # only those who want this value wait for it
            if not made:
                made.append(make())
        return made[0]

    def clear(self) -> None:
        with self._lock:
            self._entries.clear()
