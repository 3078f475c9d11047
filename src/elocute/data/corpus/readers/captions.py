"""Subtitles, as editors, meeting programs and video sites write them. Each cue is an utterance."""

import html
import io
import itertools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import pysubs2
from pysubs2.formats.subrip import SubripFormat

from elocute.data.corpus.readers.entries import Entries
from elocute.data.example import Example, Problem, clean_text
from elocute.data.words import join_words
from elocute.io.text import read_text
from elocute.runtime.errors import ElocuteError, gist

_FORMATS = {".ass": "ass", ".ssa": "ssa", ".ttml": "ttml", ".dfxp": "ttml", ".smi": "sami"}
SUFFIXES = (".srt", ".vtt", *_FORMATS)
_TIME = r"(?:\d{1,4}:)?\d{1,2}:\d{1,2}(?:[.,]\d+)?"
_TIMING = re.compile(rf"\s*{_TIME}\s*-->\s*{_TIME}(\s.*)?")
_SAMPLE = "00:01:02,500 --> 00:01:04,000"
_NO_TIME = "0:00 --> 0:00"
_VTT_ASIDE = re.compile(r"(?<=\n\n)(?:(?!.*-->).+\n)+")  # a cue's name, or a note
_WORD_TIME = re.compile(r"<[\d:.]+>")
_VOICE = re.compile(r"<v(?:\.[^ >]*)? ([^>]+)>")
_MARKUP = re.compile(
    r"<rt>.*?</rt>|</?(?:[bisuvc]|font|ruby|rt|lang|span)\b[^>]*>|<[\d:.]+>|\{\\[^}]*\}", re.I
)
_TURN = re.compile(r"^(?:>>+|[-\u2013\u2014](?!\d))\s*")
_NAMED = re.compile(r"([^\s:]+(?: [^\s:]+){0,3}): (.*)")
_SCROLL_SECONDS = 0.1  # a cue that only moves the line up takes this from the line's own time
_MOST = 0.8  # of the cues


class _Cue(NamedTuple):
    origin: str
    start: float
    end: float
    lines: list[str]
    speaker: str | None = None


class _ArrowFormat(SubripFormat):
    """SRT and WebVTT. Times count only around an arrow, and may lack hours or milliseconds."""

    TIMESTAMP = re.compile(rf"({_TIME})(?=\s*-->)|(?<=-->)\s*({_TIME})")

    @staticmethod
    def timestamp_to_ms(groups: Sequence[str]) -> int:
        parts = reversed("".join(groups).replace(",", ".").split(":"))
        return round(1000 * sum(float(part) * 60**place for place, part in enumerate(parts)))


def _arrow_cues(path: Path, text: str) -> list[_Cue]:
    if text.lstrip().startswith("WEBVTT"):
        text = _VTT_ASIDE.sub(lambda aside: "\n" * aside[0].count("\n"), text)
    # A cue whose times cannot be read is given none, or its text would join the cue before.
    lines = [x if "-->" not in x or _TIMING.fullmatch(x) else _NO_TIME for x in text.split("\n")]
    numbers = [number for number, line in enumerate(lines, 1) if "-->" in line]
    events = pysubs2.SSAFile()
    _ArrowFormat.from_file(events, io.StringIO("\n".join(lines)), "srt", keep_html_tags=True)
    return [
        _Cue(f"{path}:{number}", x.start / 1000, x.end / 1000, x.text.split(r"\N"))
        for number, x in zip(numbers, events, strict=True)
    ]


def _other_cues(path: Path, text: str) -> list[_Cue]:
    try:
        events = pysubs2.SSAFile.from_string(text, _FORMATS[path.suffix.lower()])
    except Exception as error:  # its parsers let any kind through
        raise ElocuteError(f"{path}: it cannot be read ({gist(error)}); save it as SRT") from None
    cues = []
    for number, event in enumerate(events, 1):
        if event.is_text:
            start, end, lines = event.start / 1000, event.end / 1000, event.plaintext.split("\n")
            cues.append(_Cue(f"{path}: cue {number}", start, end, lines, event.name or None))
    return cues


def _strip_markup(cue: _Cue) -> _Cue:
    voice = _VOICE.search("".join(cue.lines))
    plain = (clean_text(html.unescape(_MARKUP.sub("", line))) for line in cue.lines)
    return cue._replace(lines=list(filter(None, plain)), speaker=voice[1] if voice else cue.speaker)


def _repeated_lines(before: _Cue, cue: _Cue) -> int:
    """How many of a cue's first lines are the last ones of the cue before."""
    counts = range(min(len(before.lines), len(cue.lines)), 0, -1)
    return next((n for n in counts if cue.lines[:n] == before.lines[-n:]), 0)


def _unroll(cues: list[_Cue], has_word_times: bool) -> list[_Cue]:
    """Automatic and live captions scroll: each cue shows again what the one before ended with."""
    repeats = [0, *itertools.starmap(_repeated_lines, itertools.pairwise(cues))]
    scrolled = sum(0 < count < len(cue.lines) for count, cue in zip(repeats, cues, strict=True))
    if scrolled < len(cues) / 4 and not has_word_times:
        return cues
    fresh: list[_Cue] = []
    for count, cue in zip(repeats, cues, strict=True):
        if cue.lines[count:]:
            fresh.append(cue._replace(lines=cue.lines[count:]))
        elif fresh and 0 < cue.end - fresh[-1].end < _SCROLL_SECONDS:
            fresh[-1] = fresh[-1]._replace(end=cue.end)
    return fresh


def _with_speakers(cues: list[_Cue]) -> list[_Cue]:
    """Meeting programs begin every cue with a name and a colon."""
    named = [_NAMED.fullmatch(cue.lines[0]) if cue.lines else None for cue in cues]
    if len(cues) < 2 or sum(map(bool, named)) < _MOST * len(cues):
        return cues
    return [
        cue._replace(speaker=match[1], lines=[match[2], *cue.lines[1:]]) if match else cue
        for match, cue in zip(named, cues, strict=True)
    ]


def read_captions(path: Path, audio: str) -> Entries:
    text = read_text(path)
    cues = _other_cues(path, text) if path.suffix.lower() in _FORMATS else _arrow_cues(path, text)
    if not cues:
        raise ElocuteError(f"{path}:1: there are no cues; time each as {_SAMPLE}")
    cues = _unroll(list(map(_strip_markup, cues)), bool(_WORD_TIME.search(text)))
    for origin, start, end, lines, speaker in _with_speakers(cues):
        if end <= start:
            reason = f"the cue's times give it no length; write them as {_SAMPLE}"
            yield Problem(origin, reason, is_minor=True)
        else:
            said = clean_text(join_words(_TURN.sub("", line) for line in lines))
            yield Example(audio, said, origin, start, end - start, speaker)
