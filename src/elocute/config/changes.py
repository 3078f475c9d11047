"""How two configs differ, and which differences a run can resume under."""

import json
from collections.abc import Iterable
from typing import Any, NamedTuple

from elocute.config.keys import Entry
from elocute.config.marks import START, Effect
from elocute.runtime.credentials import each_string, without_mark


class Change(NamedTuple):
    key: str
    old: Any
    new: Any
    effect: Effect

    def __str__(self) -> str:
        old = json.dumps(self.old, ensure_ascii=False)
        new = json.dumps(self.new, ensure_ascii=False)
        remark = " (no effect once begun)" if self.effect == START else ""
        return f"{self.key}: {old} -> {new}{remark}"

    @property
    def obstacle(self) -> str | None:
        """Why a run cannot continue under this change, or None if it can."""
        return self.effect.obstacle


def changes(old: Iterable[Entry], new: Iterable[Entry]) -> list[Change]:
    before = {entry.key: entry for entry in old}
    after = {entry.key: entry for entry in new}

    def value(entries: dict[str, Entry], key: str) -> Any:
        """A renewed token is no change."""
        return each_string(without_mark, entries[key].value) if key in entries else None

    return [
        Change(key, value(before, key), value(after, key), entry.effect)
        for key, entry in (before | after).items()
        if value(before, key) != value(after, key)
    ]
