"""Timed words -> subtitle cues: where they break, and how long each is shown."""

import bisect
import dataclasses
import itertools
import math
import unicodedata
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from elocute.runtime.errors import ElocuteError
from elocute.speech.decode.breaks import break_costs, spaces_before, spell_out
from elocute.speech.decode.words import Word

WIDTH = 42
MIN_SECONDS = 1.0
_LONGEST_SECONDS = 7
_PAUSE_SECONDS = 0.8
_LONG_PAUSE_SECONDS = 1.5  # no cue spans one
_MOST_DELAY_SECONDS = 0.7  # for which a cue waits, so that the one before it can be read
_TICK = 0.001  # the finest time that a file can state
# Costs, on the scale of `break_costs`.
_CUE = 1.0
_SECOND_LINE = 0.5
_LINE_BREAK_SHARE = 0.3  # of what it would cost to end a cue there
_UNEVEN_LINES = 3.0  # for a difference of a whole line
_INNER_STOP = 3.0  # a sentence's end or a pause, within a cue
_FRAGMENT = 3.0  # a word or two, apart from the rest of their sentence
_TOO_BRIEF = 12.0
_OVERFLOW = 50.0  # a word that is wider than a line, or a name on a line of its own


@dataclasses.dataclass(frozen=True)
class CueLimits:
    width: int = WIDTH  # of a line, in columns
    min_seconds: float = MIN_SECONDS

    def __post_init__(self) -> None:
        if not 1 <= self.width <= 200:
            raise ElocuteError(f"a subtitle's width is 1 to 200 characters, not {self.width}")
        if not 0 <= self.min_seconds <= _LONGEST_SECONDS:
            raise ElocuteError(
                f"a subtitle's least duration is 0 to {_LONGEST_SECONDS} seconds, "
                f"not {self.min_seconds:g}"
            )


class Cue(NamedTuple):
    lines: list[str]
    start: float
    end: float
    speaker: str | None


def _columns(text: str) -> int:
    """A Chinese character is as wide as two letters, and a combining mark takes no room."""
    shown = (x for x in text if unicodedata.category(x) != "Mn")
    return sum(2 if unicodedata.east_asian_width(x) in "WF" else 1 for x in shown)


class _Layout:
    """Finds the cheapest of all ways to break the words into cues, and each cue into lines."""

    def __init__(self, words: Sequence[Word], text: str, limits: CueLimits, names: bool) -> None:
        self._words = words
        self._limits = limits
        self._names = names
        self._spaces = spaces_before(words, text)
        self._breaks = break_costs(words, self._spaces)
        sizes = (
            len(space) + _columns(x.text) for space, x in zip(self._spaces, words, strict=True)
        )
        self._offsets = [0, *itertools.accumulate(sizes)]

    def _prefix(self, first: int) -> str:
        speaker = self._words[first].speaker
        return f"{speaker}: " if self._names and speaker else ""

    def _width(self, first: int, after: int) -> int:
        return max(self._offsets[after] - self._offsets[first] - len(self._spaces[first]), 0)

    def _line_break(self, first: int, after: int, indent: int) -> tuple[float, int]:
        """The cost of a cue's lines, and the word that starts the second. Infinite if too wide."""
        most = self._limits.width
        if indent + self._width(first, after) <= most:
            return 0.0, after
        best = (_OVERFLOW if after - first == 1 else math.inf), after
        line_end = self._offsets[first] + len(self._spaces[first]) + most - indent
        latest = bisect.bisect(self._offsets, line_end, first + 1, after) - 1
        earliest = first if indent else first + 1  # a name may have the first line to itself
        for at in range(latest, earliest - 1, -1):
            upper, lower = indent + self._width(first, at), self._width(at, after)
            if lower > most:
                break
            cost = _LINE_BREAK_SHARE * self._breaks[at] if at > first else _OVERFLOW
            cost += _SECOND_LINE + _UNEVEN_LINES * abs(upper - lower) / most
            best = min(best, (cost, at))
        return best

    def _time_cost(self, first: int, after: int) -> float:
        """Of a cue that the next one leaves too little time."""
        words, least = self._words, self._limits.min_seconds
        if after == len(words):
            return 0.0
        room = max(words[after].start, words[after - 1].end) - words[first].start
        return _TOO_BRIEF * (1.5 - max(room, 0) / least) if least and room < least else 0.0

    def _choices(self, first: int) -> Iterator[tuple[float, int, int]]:
        """For each cue that may start here: its cost, its second line's first word, and its end."""
        words, indent = self._words, _columns(self._prefix(first))
        inner = 0.0
        for after in range(first + 1, len(words) + 1):
            lines_cost, line_break = self._line_break(first, after, indent)
            if lines_cost == math.inf:
                return
            cost = _CUE + inner + lines_cost + self._breaks[after] + self._time_cost(first, after)
            if self._breaks[first] or self._breaks[after]:
                cost += _FRAGMENT * max(1 - 2 * self._width(first, after) / self._limits.width, 0)
            yield cost, line_break, after
            if after == len(words):
                return
            following = words[after]
            pause = following.start - words[after - 1].end
            is_too_long = following.end - words[first].start > _LONGEST_SECONDS
            is_reply = following.speaker != words[first].speaker
            if is_too_long or is_reply or pause >= _LONG_PAUSE_SECONDS:
                return
            if pause >= _PAUSE_SECONDS or not self._breaks[after]:
                inner += _INNER_STOP

    def _text(self, first: int, after: int) -> str:
        return spell_out(self._words[first:after], self._spaces[first:after])

    def cues(self) -> Iterator[Cue]:
        words = self._words
        best = {len(words): (0.0, 0, 0)}  # for the words from each one on
        for first in reversed(range(len(words))):
            choices = self._choices(first)
            best[first] = min((cost + best[after][0], at, after) for cost, at, after in choices)
        first = 0
        while first < len(words):
            _, at, after = best[first]
            lines = [(self._prefix(first) + self._text(first, at)).rstrip(), self._text(at, after)]
            times = words[first].start, words[after - 1].end
            yield Cue(list(filter(None, lines)), *times, words[first].speaker)
            first = after


def _scheduled(cues: list[Cue], least: float) -> list[Cue]:
    """A brief cue stays on into the pause after it, or else delays the next one a little.

    Cues overlap only where two people speak at once.
    """
    shown: list[Cue] = []
    free_at = 0.0
    own_ends: dict[str | None, float] = {}
    for cue, following in itertools.zip_longest(cues, cues[1:]):
        can_wait = free_at <= cue.start + _MOST_DELAY_SECONDS + _TICK
        start = max(cue.start, free_at if can_wait else own_ends.get(cue.speaker, 0))
        latest = following.start + _MOST_DELAY_SECONDS if following else math.inf
        spoken_end = cue.end
        if following and following.speaker == cue.speaker:
            spoken_end = min(cue.end, following.start)
        end = max(spoken_end, min(start + least, latest), start + _TICK)
        shown.append(cue._replace(start=start, end=end))
        free_at = max(free_at, end)
        own_ends[cue.speaker] = end
    return shown


def make_cues(words: Sequence[Word], text: str, limits: CueLimits, names: bool) -> list[Cue]:
    """Of at most two lines, and of one speaker, whose name begins each cue if `names`.

    `text` is all the words, and shows where there are spaces between them.
    """
    cues = _Layout(words, text, limits, names).cues() if words else ()
    return _scheduled(sorted(cues, key=lambda cue: cue.start), limits.min_seconds)
