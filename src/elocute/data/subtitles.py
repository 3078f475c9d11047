"""SRT and WebVTT: reading cues, and writing them."""

import html
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from elocute.errors import ElocuteError
from elocute.files import read_lines

_TIME = r"(?:(\d{1,4}):)?(\d{1,2}):(\d{1,2}(?:[.,]\d+)?)"
_SPAN = re.compile(rf"\s*{_TIME}\s*-->\s*{_TIME}(\s.*)?")
_MARKUP = re.compile(r"</?(?:[biuvc]|font|ruby|rt|lang)\b[^>]*>|<[\d:.]+>|\{\\[^}]*\}", re.I)
_CUE_SECONDS = 6
_CUE_CHARACTERS = 42
_PAUSE_SECONDS = 0.8


class Word(NamedTuple):
    """A word, or a cue's worth of them. Times are in seconds."""

    text: str
    start: float
    end: float


class _Cue(NamedTuple):
    line_number: int
    start: float
    end: float
    lines: list[str]


def _seconds(hours: str | None, minutes: str, seconds: str) -> float:
    return 3600 * int(hours or 0) + 60 * int(minutes) + float(seconds.replace(",", "."))


def read_cues(path: Path) -> Iterator[tuple[int, Word]]:
    """Each cue, with the line that times it."""
    cues: list[_Cue] = []
    text: list[str] = []
    for number, line in read_lines(path):
        if "-->" in line:
            if not (span := _SPAN.fullmatch(line)):
                raise ElocuteError(f"{path}:{number}: write times as 00:01:02,500 --> 00:01:04,000")
            start = _seconds(*span.group(1, 2, 3))
            end = _seconds(*span.group(4, 5, 6))
            if end <= start:
                raise ElocuteError(f"{path}:{number}: the cue ends before it starts; correct it")
            if text and text[-1].isdigit():  # this cue's number, with no blank line before it
                text.pop()
            text = []
            cues.append(_Cue(number, start, end, text))
        elif line.strip():
            text.append(line.strip())
        elif text:
            text = []  # what follows belongs to no cue
    if not cues:
        raise ElocuteError(f"{path}:1: there are no cues, timed as 00:01:02,500 --> 00:01:04,000")
    for number, start, end, lines in cues:
        yield number, Word(html.unescape(_MARKUP.sub("", " ".join(lines))), start, end)


def _cues(words: Iterable[Word]) -> list[Word]:
    cues: list[Word] = []
    for word in words:
        if (
            cues
            and word.start - cues[-1].end < _PAUSE_SECONDS
            and word.end - cues[-1].start <= _CUE_SECONDS
            and len(cues[-1].text) + len(word.text) < _CUE_CHARACTERS
        ):
            cues[-1] = Word(f"{cues[-1].text} {word.text}", cues[-1].start, word.end)
        else:
            cues.append(word)
    return cues


def _clock(seconds: float, mark: str) -> str:
    minutes, milliseconds = divmod(round(seconds * 1000), 60_000)
    return f"{minutes // 60:02d}:{minutes % 60:02d}:{milliseconds / 1000:06.3f}".replace(".", mark)


def to_subtitles(words: Iterable[Word], vtt: bool) -> str:
    blocks = ["WEBVTT\n"] if vtt else []
    mark = "." if vtt else ","
    for number, cue in enumerate(_cues(words), 1):
        # SRT has no escapes: a zero-width space keeps a player from reading a tag or a time.
        text = html.escape(cue.text, False) if vtt else re.sub("(<|{|--)", "\\1\u200b", cue.text)
        blocks.append(f"{number}\n{_clock(cue.start, mark)} --> {_clock(cue.end, mark)}\n{text}\n")
    return "\n".join(blocks)
