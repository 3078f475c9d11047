"""The record that every corpus reader yields."""

import re
import unicodedata
from typing import NamedTuple

from elocute.errors import ElocuteError, listing


class Example(NamedTuple):
    """One utterance, described without loading it. Times are in seconds."""

    audio: str
    text: str
    origin: str
    """The file and line that list it, for messages."""
    offset: float = 0.0
    duration: float | None = None
    """None reads to the end."""
    speaker: str | None = None
    listed_seconds: float | None = None
    """The length that the corpus claims, which may be rounded."""

    def __str__(self) -> str:
        return self.origin if self.origin == self.audio else f"{self.origin} ({self.audio})"


class Problem(NamedTuple):
    """An entry that cannot be used."""

    origin: str
    reason: str

    def __str__(self) -> str:
        return f"{self.origin}: {self.reason}"


class Problems:
    """Counts them all, and remembers the first few."""

    def __init__(self) -> None:
        self._first: list[str] = []
        self._count = 0

    def add(self, problem: Problem) -> None:
        self._count += 1
        if len(self._first) < 10:
            self._first.append(str(problem))

    def raise_any(self) -> None:
        if self._count == 1:
            raise ElocuteError(self._first[0])
        if self._count:
            first_few = listing(self._first, self._count)
            raise ElocuteError(f"{self._count:,} entries cannot be used:{first_few}")


def clean_text(text: str) -> str:
    """Evens out what no listener could hear: spacing, and the way accents are encoded."""
    return " ".join(unicodedata.normalize("NFC", text).split())


class _PunctuationToSpace(dict[int, str]):
    def __missing__(self, code: int) -> str:
        character = chr(code).replace("\u2019", "'")
        is_mark = unicodedata.category(character).startswith("P") and character != "'"
        self[code] = " " if is_mark else character
        return self[code]


_PUNCTUATION = _PunctuationToSpace()


def normalize_text(text: str, lowercase: bool, strip_punctuation: bool) -> str:
    if strip_punctuation:
        text = " ".join(re.sub(r"(?<!\w)'|'(?!\w)", " ", text.translate(_PUNCTUATION)).split())
    return text.lower() if lowercase else text
