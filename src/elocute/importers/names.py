"""Another program's names for a model's tensors, and ours."""

import re
from collections.abc import Iterable, Mapping

_Rules = list[tuple[re.Pattern[str], str]]


def _rules(pairs: Iterable[tuple[str, str]]) -> _Rules:
    patterns = ((re.escape(old).replace(r"\*", r"(\d+)"), new) for old, new in pairs)
    return [(re.compile(rf"{old}(?=\.|$)"), new.replace("*", r"\1")) for old, new in patterns]


def _renamed(names: Iterable[str], rules: _Rules) -> dict[str, str]:
    renamed = {}
    for name in names:
        for pattern, new in rules:
            if match := pattern.match(name):
                renamed[match.expand(new) + name[match.end() :]] = name
                break
    return renamed


class NameMap:
    """Renames the starts of names, in either direction. `*` stands for a block's number."""

    def __init__(self, theirs_by_ours: Mapping[str, str]) -> None:
        self._out = _rules(theirs_by_ours.items())
        self._in = _rules((theirs, ours) for ours, theirs in theirs_by_ours.items())

    def imported(self, their_names: Iterable[str]) -> dict[str, str]:
        """Our name -> theirs, for those that the map knows."""
        return _renamed(their_names, self._in)

    def exported(self, our_names: Iterable[str]) -> dict[str, str]:
        """Their name -> ours, likewise."""
        return _renamed(our_names, self._out)
