"""Tags -> the spans of words that they mark, in the IOB, IOBES and BILOU schemes."""

import re
from collections.abc import Sequence
from typing import NamedTuple

OUTSIDE = "O"
_PREFIXED = re.compile(r"([BIESLU])[-_](.+)")


class Span(NamedTuple):
    label: str
    start: int
    end: int  # one past its last word


class Scheme:
    def __init__(self, tags: Sequence[str]) -> None:
        # With no prefix, a tag covers a run of words if some are outside, and else one word.
        bare = "I" if OUTSIDE in tags else "S"
        self._parts = {tag: self._split(tag, bare) for tag in tags}
        self.labels = sorted({label for role, label in self._parts.values() if role != OUTSIDE})

    @staticmethod
    def _split(tag: str, bare: str) -> tuple[str, str]:
        if match := _PREFIXED.fullmatch(tag):
            return match[1], match[2]
        return (tag, "_") if tag in (OUTSIDE, "B", "I") and bare == "I" else (bare, tag)

    def spans(self, tags: Sequence[str]) -> list[Span]:
        """As in CoNLL's scorer, a tag that has nothing to continue begins a span."""
        spans: list[Span] = []
        open_label = None
        for place, (role, label) in enumerate(map(self._parts.__getitem__, tags)):
            if role in "IEL" and label == open_label:
                spans[-1] = spans[-1]._replace(end=place + 1)
            elif role != OUTSIDE:
                spans.append(Span(label, place, place + 1))
            open_label = label if role in "BI" else None
        return spans
