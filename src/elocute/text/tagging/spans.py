"""Tags -> the spans of words that they mark, in the IOB, IOBES, BMES and BILOU schemes."""

import re
from collections.abc import Sequence
from typing import NamedTuple

_OUTSIDE = "O"
_ROLES = {"B": "B", "I": "I", "M": "I", "E": "E", "L": "E", "S": "S", "U": "S"}
# Rarer spellings. One is in use if most tags have it, some with B or I: `e-mail` may be a label.
_AFFIXES = tuple(
    re.compile(pattern)
    for pattern in (
        r"(?P<role>[bimelsu])[-_](?P<label>.+)",
        r"(?P<label>.+)[-_](?P<role>[BIMELSU])",
        r"(?P<label>.+)[-_](?P<role>[bimelsu])",
    )
)
_PREFIX = re.compile(r"(?P<role>[BIELSU])[-_](?P<label>.+)")
_MIDDLE = re.compile(r"(?P<role>M)[-_](?P<label>.+)")
# The last two are the Cyrillic and the Greek letter.
_ALWAYS_OUTSIDE = {"O", "0", "OUTSIDE", "Outside", "outside", "\u041e", "\u039f"}
_OUTSIDE_OF_SPANS = {"o", "-", "_", "out", "other", "none"}  # where other tags have prefixes


class Span(NamedTuple):
    label: str
    start: int
    end: int  # one past its last word


def _affixed(tags: Sequence[str]) -> dict[str, tuple[str, str]]:
    """The role and the label of each tag that has both."""

    def parts_by(pattern: re.Pattern[str]) -> dict[str, tuple[str, str]]:
        matches = filter(None, map(pattern.fullmatch, tags))
        return {x[0]: (_ROLES[x["role"].upper()], x["label"]) for x in matches}

    parts = parts_by(_PREFIX)
    if any(role == "E" for role, _ in parts.values()):
        parts |= parts_by(_MIDDLE)
    for others in map(parts_by, _AFFIXES):
        left = [tag for tag in tags if tag not in others and tag not in parts]
        if any(role in "BI" for role, _ in others.values()) and len(left) <= len(others):
            parts = others | parts
    return parts


def _outside(bare: Sequence[str], has_affixes: bool) -> set[str]:
    """Those of the tags without a role that mark no span."""
    outside = _ALWAYS_OUTSIDE.intersection(bare)
    if has_affixes:
        outside |= {tag for tag in bare if tag.lower() in _OUTSIDE_OF_SPANS}
        return outside or (set(bare) if len(bare) == 1 else set())
    # Among parts of speech of one letter each, `o` is just another.
    letters = {tag for tag in bare if len(tag) == 1} - {"b", "i", "B", "I"} - outside
    return outside | letters if letters == {"o"} else outside


class TagScheme:
    def __init__(self, tags: Sequence[str]) -> None:
        self._parts = _affixed(tags)
        bare = [tag for tag in tags if tag not in self._parts]
        self.outside = _outside(bare, bool(self._parts))
        for tag in bare:
            if tag in self.outside:
                self._parts[tag] = _OUTSIDE, "_"
            elif self.outside and tag in ("B", "I", "b", "i"):
                self._parts[tag] = tag.upper(), "_"
            else:  # it covers a run of words if some are outside, and else one word
                self._parts[tag] = "I" if self.outside else "S", tag
        self.labels = sorted({label for role, label in self._parts.values() if role != _OUTSIDE})

    def spans(self, tags: Sequence[str]) -> list[Span]:
        """As in CoNLL's scorer, a tag that has nothing to continue begins a span."""
        spans: list[Span] = []
        open_label = None
        for place, tag in enumerate(tags):
            role, label = self._parts[tag]
            if role in "IE" and label == open_label:
                spans[-1] = spans[-1]._replace(end=place + 1)
            elif role != _OUTSIDE:
                spans.append(Span(label, place, place + 1))
            open_label = label if role in "BI" else None
        return spans
