"""Timed words -> SRT and WebVTT."""

import html
import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

from elocute.data.words import space_between
from elocute.runtime.messages import harmless

_CUE_SECONDS = 6
_CUE_COLUMNS = 42
_PAUSE_SECONDS = 0.8


class _Timed(NamedTuple):
    text: str
    start: float
    end: float


class Word(_Timed):
    """A word, or a cue's worth of them. It unpacks as its text, start and end."""

    text: str
    """As it is written."""
    start: float
    """In seconds."""
    end: float
    """In seconds."""
    confidence: float | None = None
    """The recogniser's probability for it, if its head can tell."""

    def __new__(cls, text: str, start: float, end: float, confidence: float | None = None) -> Self:
        word = super().__new__(cls, text, start, end)
        word.confidence = confidence
        return word

    def record(self) -> dict[str, str | float | None]:
        # As JSON holds it.
        return {
            "word": self.text,
            "start": self.start,
            "end": self.end,
            "confidence": self.confidence,
        }


def _columns(text: str) -> int:
    """A Chinese character is as wide as two letters, and a combining mark takes no room."""
    shown = (x for x in text if unicodedata.category(x) != "Mn")
    return sum(1 + (unicodedata.east_asian_width(x) in "WF") for x in shown)


def _spaces_before(words: Sequence[Word], text: str) -> Iterator[str]:
    """As `text` has them, or else as the script would."""
    end = 0
    before = ""
    for word in words:
        spaced = text.startswith(f" {word.text}", end)
        if spaced or text.startswith(word.text, end):
            end += spaced + len(word.text)
            yield " " * spaced
        else:
            end = len(text)
            yield space_between(before, word.text)
        before = word.text


def _cues(words: Sequence[Word], text: str) -> list[Word]:
    cues: list[Word] = []
    for word, space in zip(words, _spaces_before(words, text), strict=True):
        if (
            cues
            and word.start - cues[-1].end < _PAUSE_SECONDS
            and word.end - cues[-1].start <= _CUE_SECONDS
            and _columns(cues[-1].text + word.text) < _CUE_COLUMNS
        ):
            cues[-1] = Word(cues[-1].text + space + word.text, cues[-1].start, word.end)
        else:
            cues.append(word)
    return cues


def _clock(seconds: float, mark: str) -> str:
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    return f"{minutes // 60:02d}:{minutes % 60:02d}:{milliseconds / 1000:06.3f}".replace(".", mark)


def to_subtitles(words: Sequence[Word], vtt: bool, text: str = "") -> str:
    """`text` is all the words, and shows where there are spaces between them."""
    blocks = ["WEBVTT\n"] if vtt else []
    mark = "." if vtt else ","
    for number, cue in enumerate(_cues(words, text), 1):
        line = harmless(cue.text)
        # SRT has no escapes: a zero-width space keeps a player from reading a tag or a time.
        safe = html.escape(line, False) if vtt else re.sub("(<|{|--)", "\\1\u200b", line)
        blocks.append(f"{number}\n{_clock(cue.start, mark)} --> {_clock(cue.end, mark)}\n{safe}\n")
    return "\n".join(blocks)
