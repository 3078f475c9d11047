"""How some transcripts are written: with capitals or without, and with which punctuation."""

import unicodedata
from collections.abc import Iterable
from typing import NamedTuple

from elocute.data.example import clean_text
from elocute.data.normalizing import lower_case

_RARE = 0.02  # of the transcripts
_ENDS_CLAUSES = frozenset(".,?!\u3002\uff0c\u3001\uff1f\u0964\u060c\u061f")


def _is_mark(character: str) -> bool:
    return unicodedata.category(character).startswith("P")


class TextStyle(NamedTuple):
    has_capitals: bool
    mixes_cases: bool
    is_punctuated: bool
    marks: frozenset[str]

    @classmethod
    def of(cls, texts: Iterable[str]) -> "TextStyle":
        texts = list(texts)
        few = _RARE * len(texts)
        return cls(
            has_capitals=any(text != text.lower() for text in texts),
            mixes_cases=sum(text not in (text.lower(), text.upper()) for text in texts) > few,
            is_punctuated=sum(not _ENDS_CLAUSES.isdisjoint(text) for text in texts) > few,
            marks=frozenset(filter(_is_mark, set().union(*texts))),
        )

    def comparable(self, text: str) -> str:
        """Without the case and the punctuation that these transcripts do not have."""
        kept = self.marks if self.is_punctuated else self.marks - _ENDS_CLAUSES
        text = text if "\u2019" in kept else text.replace("\u2019", "'")
        text = clean_text("".join(x if x in kept or not _is_mark(x) else " " for x in text))
        return text if self.mixes_cases else lower_case(text)
