"""Fills windows with speech, for a model that pays for a whole window whatever it holds."""

import bisect
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from elocute.speech.decode.breaks import ends_sentence
from elocute.speech.decode.segmenting import Clip, Gap, Stretch
from elocute.speech.decode.transcript import Doubt, Transcript
from elocute.speech.decode.vad import are_as_loud
from elocute.speech.decode.words import Word

PAUSE_SECONDS = 0.3  # shorter than the usual, so that there are more places to end a window
# A shorter sound may be a sneeze, which the guards can tell only in a clip of its own.
_LEAST_SPLICED_SECONDS = 2
_TICK = 0.001
_Timed = TypeVar("_Timed", Word, Doubt)


def _skipped(stretch: Stretch, next_start: float, rate: int) -> int:
    """The samples between a stretch and the next."""
    start, samples = stretch
    return round((next_start - start) * rate) - len(samples)


def _spliced(name: str, stretches: Sequence[Stretch], rate: int) -> Clip:
    start = position = stretches[0][0]
    gaps = []
    for (before, samples), (after, _) in itertools.pairwise(stretches):
        position += len(samples) / rate
        if skipped := _skipped((before, samples), after, rate):
            gaps.append(Gap(position, skipped / rate))
    samples = np.concatenate([samples for _, samples in stretches])
    return Clip(name, start, samples, rate, gaps=tuple(gaps))


def fill_windows(
    name: str, stretches: Iterable[Stretch], rate: int, window_seconds: float
) -> Iterator[Clip]:
    """Splices stretches together for as long as they fit and are about as loud."""
    held: list[Stretch] = []

    def has_room_for(start: float, samples: np.ndarray) -> bool:
        so_far = np.concatenate([x for _, x in held])
        if len(so_far) + len(samples) > window_seconds * rate or not are_as_loud(so_far, samples):
            return False
        touches = not _skipped(held[-1], start, rate)
        return touches or min(len(so_far), len(samples)) >= _LEAST_SPLICED_SECONDS * rate

    for start, samples in stretches:
        if held and not has_room_for(start, samples):
            yield _spliced(name, held, rate)
            held.clear()
        held.append((start, samples))
    if held:
        yield _spliced(name, held, rate)


def restore_gaps(transcript: Transcript, clip: Clip) -> Transcript:
    """With the recording's times in place of the clip's. No word is drawn out over a gap."""
    if not clip.gaps:
        return transcript
    edges = [-math.inf, *(gap.at for gap in clip.gaps), math.inf]
    shifts = list(itertools.accumulate((gap.seconds for gap in clip.gaps), initial=0.0))

    def moved(timed: _Timed, first: int, last: int) -> _Timed:
        """`first` and `last` count the gaps before its start and before its end."""
        start = max(timed.start, edges[first]) + shifts[first]
        end = min(timed.end, edges[last + 1]) + shifts[last]
        return timed._replace(start=round(start, 3), end=round(end, 3))

    def gaps_before(time: float) -> int:
        return bisect.bisect(edges, time) - 1

    def anchor(before: Word | None, word: Word, following: Word | None) -> float:
        """Attention draws a word out over a splice. Its sentence tells which side it is on."""
        is_first = before is None or ends_sentence(before, word)
        is_last = following is None or ends_sentence(word, following)
        if is_first == is_last:
            return (word.start + word.end) / 2
        return word.end - _TICK if is_first else word.start

    heard = transcript.words
    words = []
    for before, word, following in zip([None, *heard], heard, [*heard[1:], None], strict=False):
        count = gaps_before(anchor(before, word, following))
        words.append(moved(word, count, count))
    doubts = [moved(x, gaps_before(x.start), gaps_before(x.end)) for x in transcript.doubts]
    return transcript._replace(words=words, doubts=tuple(doubts))
