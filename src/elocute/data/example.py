"""The record that every corpus reader yields."""

import unicodedata
from typing import NamedTuple


class Example(NamedTuple):
    """One utterance, described without loading it."""

    audio: str
    text: str
    origin: str  # the file and line that list it
    offset: float = 0.0
    duration: float | None = None  # None reads to the end
    speaker: str | None = None

    def __str__(self) -> str:
        return f"{self.origin} ({self.audio})"


class Problem(NamedTuple):
    """An entry that cannot be used."""

    origin: str
    reason: str

    def __str__(self) -> str:
        return f"{self.origin}: {self.reason}"


def clean_text(text: str) -> str:
    """Evens out what no listener could hear: spacing, and the way accents are encoded."""
    return " ".join(unicodedata.normalize("NFC", text).split())
