"""Captions show a word many times: they highlight it, type its line out, or scroll that line up.

Each spoken word is given once:

- Captions that scroll, as YouTube's automatic ones do, give each line when it is new.
- A line that is shown once for each highlighted word lasts from its first cue to its last.
- Words that are typed out or slid over are joined, in utterances of up to 20 s.
- A line that is shown twice at once, as in ASS's layers, is given once.
- A line that stays on the screen while the next is said ends when the next starts.

A speaker may say a thing twice too. So two plain cues with the same text are both kept, unless one
follows the other at once and they are too brief for it to be said twice.
"""

import enum
import itertools
import math
from collections.abc import Iterator

from elocute.data.corpus.readers.transcripts.cues import LONGEST_SECONDS, Cue
from elocute.data.corpus.readers.transcripts.markup import WORD_TIME, is_highlighted, plain_lines
from elocute.data.words import split_words, word_spans

_TOUCHING_SECONDS = 0.1
_PAUSE_SECONDS = 2  # no line waits longer for its next word
# Characters a second, at which a line is said.
_FASTEST = 20
_SLOWEST = 7
_LONGEST_SCREEN = 1000  # characters
_TELLING_WORDS = 3  # a line of so many is not shown again by chance


class _Motion(enum.Enum):
    """How a cue comes to begin with what the one before ended with."""

    SCROLLS = enum.auto()  # whole lines
    GROWS = enum.auto()  # whole lines, and the last goes on
    SLIDES = enum.auto()  # the last few words


def _gap(before: Cue, cue: Cue) -> float:
    return cue.start - (before.end or math.inf)


def _is_shown_again(run: list[Cue], cue: Cue, said: str) -> bool:
    """Whether a cue with the same words as those of `run` is still the same speech."""
    last, gap = run[-1], _gap(run[-1], cue)
    is_seen = any(x.text == cue.text for x in run)
    if cue.speaker != last.speaker or not run[0].start <= cue.start:
        return False
    if gap < -_TOUCHING_SECONDS:  # they are on the screen together
        return True
    if WORD_TIME.search(cue.text):
        return is_seen
    if is_highlighted(cue.text):
        return not is_seen and gap < _PAUSE_SECONDS
    shortest = min((x.end or math.inf) - x.start for x in (last, cue))
    together = (cue.end or math.inf) - run[0].start
    is_cut_in_two = len(split_words(said)) >= _TELLING_WORDS and len(said) > _SLOWEST * together
    is_part = is_highlighted(last.text) or len(said) > _FASTEST * shortest or is_cut_in_two
    return is_part and gap < _TOUCHING_SECONDS


def _join_showings(cues: list[Cue]) -> Iterator[Cue]:
    for said, alike in itertools.groupby(cues, lambda cue: " ".join(plain_lines(cue.text))):
        runs: list[list[Cue]] = []
        for cue in alike:
            if runs and _is_shown_again(runs[-1][-_LONGEST_SCREEN:], cue, said):
                runs[-1].append(cue)
            else:
                runs.append([cue])
        yield from (run[0]._replace(end=max(x.end or 0 for x in run)) for run in runs)


def _screen(styled: str) -> str:
    return "\n".join(plain_lines(styled))


def _may_be_old(before: Cue, cue: Cue) -> str:
    """The cue's lines up to the first that brings times for its words, and so is new."""
    old = itertools.takewhile(
        lambda line: not WORD_TIME.search(line) or line in before.text, cue.text.split("\n")
    )
    return _screen("\n".join(old))


def _overlaps(before: Cue, cue: Cue) -> dict[_Motion, int]:
    """For each motion that fits, how many of the cue's first characters it would repeat."""
    shown, screen = _screen(before.text), _may_be_old(before, cue)
    if len(shown) > _LONGEST_SCREEN:
        return {}
    flat_shown, flat = shown.replace("\n", " "), screen.replace("\n", " ")
    word_ends = {end for _, end in word_spans(screen)}
    sizes: dict[_Motion, int] = {}
    for start, _ in word_spans(shown):
        if not flat.startswith(flat_shown[start:]):
            continue
        size = len(shown) - start
        if not start or shown[start - 1] == "\n":
            ends_line = screen[size : size + 1] in ("", "\n")
            sizes.setdefault(_Motion.SCROLLS if ends_line else _Motion.GROWS, size)
        elif size in word_ends:
            sizes.setdefault(_Motion.SLIDES, size)
    if _gap(before, cue) > _PAUSE_SECONDS:
        return {motion: size for motion, size in sizes.items() if motion is _Motion.SCROLLS}
    return sizes


def _motions(cues: list[Cue], overlaps: list[dict[_Motion, int]]) -> set[_Motion]:
    """Those that are too common in the file to be chance."""
    lengths = [len(_screen(cue.text)) for cue in cues]

    def count(motion: _Motion) -> int:
        return sum(0 < x.get(motion, 0) < n for x, n in zip(overlaps, lengths, strict=True))

    motions = {x for x in (_Motion.GROWS, _Motion.SLIDES) if count(x) >= max(2, len(cues) / 4)}
    if _Motion.SLIDES in motions:  # a window fills before it slides
        motions.add(_Motion.GROWS)
    has_word_times = any(WORD_TIME.search(cue.text) for cue in cues)
    if motions or has_word_times or count(_Motion.SCROLLS) >= len(cues) / 4:
        motions.add(_Motion.SCROLLS)
    return motions


def _unroll(cues: list[Cue]) -> list[Cue]:
    overlaps = [{}, *itertools.starmap(_overlaps, itertools.pairwise(cues))]
    motions = _motions(cues, overlaps)
    fresh: list[Cue] = []
    for before, cue, sizes in zip([cues[0], *cues], cues, overlaps, strict=False):
        screen, touches = _screen(cue.text), _gap(before, cue) < _TOUCHING_SECONDS
        size = max((sizes.get(motion, 0) for motion in motions), default=0)
        kept = sizes.get(_Motion.SCROLLS, 0)
        if touches and kept < len(screen) and len(split_words(screen[:kept])) >= _TELLING_WORDS:
            size = max(size, kept)
        new, end = screen[size:], cue.end or math.inf
        if not size or not (new or touches):
            fresh.append(cue._replace(text=screen))
        elif not new:  # it only moves the line up, which takes a moment from the line's own time
            if 0 < end - (fresh[-1].end or end) < _TOUCHING_SECONDS:
                fresh[-1] = fresh[-1]._replace(end=end)
        elif new[0] != "\n" and end - fresh[-1].start <= LONGEST_SECONDS:
            fresh[-1] = fresh[-1]._replace(end=end, text=fresh[-1].text + new)
        else:
            fresh.append(cue._replace(text=new.strip()))
    return fresh


def said_once(cues: list[Cue]) -> list[Cue]:
    """Styled cues -> plain ones, each with the words that are new in it."""
    return _unroll(list(_join_showings(cues)))


def without_lingering(cues: list[Cue]) -> list[Cue]:
    """YouTube's lines stay on the screen while the next is said, and then end where that starts."""
    lingers = [
        cue.speaker == after.speaker and cue.start < after.start < (cue.end or 0)
        for cue, after in itertools.pairwise(cues)
    ]
    if 2 * sum(lingers) < len(cues):
        return cues
    return [
        cue._replace(end=cues[at + 1].start) if does else cue
        for at, (cue, does) in enumerate(zip(cues, [*lingers, False], strict=False))
    ]
