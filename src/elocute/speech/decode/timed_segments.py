"""Timed words -> segments of about a sentence each."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from elocute.data.words import split_words
from elocute.speech.decode.breaks import break_costs, ends_sentence, spaces_before, spell_out
from elocute.speech.decode.words import Word

_PAUSE_SECONDS = 1.0
_LONGEST_SECONDS = 15
_LOPSIDED_COST = 4  # of a cut at the very edge of a long run, beside one in its middle


@dataclasses.dataclass(frozen=True)
class Segment:
    """What one person says in a stretch of a recording: as a rule, a sentence."""

    text: str
    """As it is written."""
    start: float
    """In seconds."""
    end: float
    """In seconds."""
    speaker: str | None = None
    """Who says it, if `speakers` was given."""
    words: Sequence[Word] = ()
    """Its words, if they were timed."""

    def record(self) -> dict[str, str | float]:
        """As JSON holds it, without its words."""
        speaker = {} if self.speaker is None else {"speaker": self.speaker}
        return {"start": self.start, "end": self.end, **speaker, "text": self.text}


def evenly_timed_words(segment: Segment) -> list[Word]:
    texts = split_words(segment.text)
    times = itertools.pairwise(np.linspace(segment.start, segment.end, len(texts) + 1).tolist())
    return [Word(x, *span, speaker=segment.speaker) for x, span in zip(texts, times, strict=True)]


def cut_before(words: Sequence[Word], text: str, cuts: Iterable[int]) -> list[Segment]:
    """`cuts` are indices of words, in order. `text` is all the words, and shows their spaces."""
    spaces = spaces_before(words, text)
    segments = []
    for first, after in itertools.pairwise([0, *cuts, len(words)]):
        own = tuple(words[first:after])
        start, end = own[0].start, own[-1].end
        if after < len(words) and start < words[after].start < own[-1].end:
            is_same_speaker = words[after].speaker == own[0].speaker
            end = words[after].start if is_same_speaker else end
        written = spell_out(own, spaces[first:after])
        segments.append(Segment(written, start, end, own[0].speaker, own))
    return segments


def _cuts_to_shorten(words: Sequence[Word], spaces: Sequence[str]) -> Iterator[int]:
    """A run that is too long is cut where it reads best, and near its middle."""
    if words[-1].end - words[0].start <= _LONGEST_SECONDS:
        return
    costs = break_costs(words, spaces)
    waiting = [(0, len(words))]
    while waiting:
        first, after = waiting.pop()
        seconds = words[after - 1].end - words[first].start
        if seconds > _LONGEST_SECONDS and after - first > 1:
            middle = words[first].start + seconds / 2
            _, cut = min(
                (costs[at] + _LOPSIDED_COST * (2 * (words[at].start - middle) / seconds) ** 2, at)
                for at in range(first + 1, after)
            )
            yield cut
            waiting += [(first, cut), (cut, after)]


def group_words(words: Sequence[Word], text: str) -> list[Segment]:
    """A segment ends with its sentence, at a pause, or where another speaker begins."""
    if not words:
        return []
    cuts = [
        at
        for at, (word, following) in enumerate(itertools.pairwise(words), 1)
        if ends_sentence(word, following)
        or following.start - word.end >= _PAUSE_SECONDS
        or following.speaker != word.speaker
    ]
    spaces = spaces_before(words, text)
    for first, after in itertools.pairwise([0, *cuts, len(words)]):
        cuts += (first + at for at in _cuts_to_shorten(words[first:after], spaces[first:after]))
    return cut_before(words, text, sorted(cuts))
