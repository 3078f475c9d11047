"""Timed words -> SRT and WebVTT."""

import html
import re
import unicodedata
from collections.abc import Iterator, Sequence

from elocute.data.words import space_between
from elocute.runtime.messages import harmless
from elocute.speech.decode.words import Word

_CUE_SECONDS = 6
_CUE_COLUMNS = 42
_PAUSE_SECONDS = 0.8


def _columns(text: str) -> int:
    """A Chinese character is as wide as two letters, and a combining mark takes no room."""
    shown = (x for x in text if unicodedata.category(x) != "Mn")
    return sum(2 if unicodedata.east_asian_width(x) in "WF" else 1 for x in shown)


def _spaces_before(words: Sequence[Word], text: str) -> Iterator[str]:
    """As `text` has them, or else as the script would."""
    end = 0
    before = ""
    for word in words:
        space = " " if text.startswith(" ", end) else ""
        if text.startswith(space + word.text, end):
            end += len(space + word.text)
            yield space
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
