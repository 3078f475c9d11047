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
_TICK = 0.001
_Timed = TypeVar("_Timed", Word, Doubt)


def _spliced(name: str, stretches: Sequence[Stretch], rate: int) -> Clip:
    start = position = stretches[0][0]
    gaps = []
    for (before, samples), (after, _) in itertools.pairwise(stretches):
        position += len(samples) / rate
        if skipped := round((after - before) * rate) - len(samples):
            gaps.append(Gap(position, skipped / rate))
    samples = np.concatenate([samples for _, samples in stretches])
    return Clip(name, start, samples, rate, gaps=tuple(gaps))


def fill_windows(
    name: str, stretches: Iterable[Stretch], rate: int, window_seconds: float
) -> Iterator[Clip]:
    """Splices stretches together for as long as they fit and are about as loud."""
    held: list[Stretch] = []
    loudest = np.zeros(0, np.float32)
    for start, samples in stretches:
        fits = sum(len(x) for _, x in held) + len(samples) <= window_seconds * rate
        if held and not (fits and are_as_loud(loudest, samples)):
            yield _spliced(name, held, rate)
            held, loudest = [], loudest[:0]
        held.append((start, samples))
        loudest = np.append(loudest, np.abs(samples).max(initial=0))
    if held:
        yield _spliced(name, held, rate)


def restore_gaps(transcript: Transcript, clip: Clip) -> Transcript:
    """With the recording's times in place of the clip's. No word is drawn out over a gap."""
    edges = [-math.inf, *(gap.at for gap in clip.gaps), math.inf]
    shifts = list(itertools.accumulate((gap.seconds for gap in clip.gaps), initial=0.0))

    def moved(timed: _Timed, first: int, last: int) -> _Timed:
        """`first` and `last` count the gaps before its start and before its end."""
        start = max(timed.start, edges[first]) + shifts[first]
        end = min(timed.end, edges[last + 1]) + shifts[last]
        return timed._replace(start=round(start, 3), end=round(end, 3))

    def gaps_before(time: float) -> int:
        return bisect.bisect(edges, time) - 1

    if not clip.gaps:
        return transcript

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
