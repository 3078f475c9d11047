"""Gives each word of a transcript the speaker of the turn that it is in."""

from collections.abc import Iterable, Sequence

import numpy as np

from elocute.runtime.messages import log
from elocute.speech.decode.breaks import break_costs, spaces_before
from elocute.speech.decode.timed_segments import Segment, cut_before
from elocute.speech.decode.transcript import Transcript
from elocute.speech.decode.words import Word
from elocute.speech.speakers.rttm import Turn

_REACH_SECONDS = 2.0  # a word that is further from every turn has no speaker
_SLACK = 0.25  # seconds by which the times of words and of turns may be off
# A word costs 1 if it is clearly outside its speaker's turns. Two changes of speaker cost less.
_MOST_CHANGE_COST = 0.42
_CHANGE_COST = 0.07  # for each unit of `break_costs`
_LONG_TURN_COST = 0.001  # settles ties: a "yes" in the midst of a long turn is the other person's


class Turns:
    """Those of one recording."""

    def __init__(self, turns: Sequence[Turn]) -> None:
        self._turns = [turn for turn in turns if turn.end > turn.start]
        self._starts = np.array([turn.start for turn in self._turns])
        self._ends = np.array([turn.end for turn in self._turns])

    def during(self, start: float, end: float) -> list[Turn]:
        return [self._turns[i] for i in np.flatnonzero((self._starts < end) & (self._ends > start))]


def check_fit(speakers: Sequence[str | None], unit: str, recording: str) -> None:
    """`speakers` has one for each `unit` of the recording, such as its words."""
    nameless = speakers.count(None)
    if nameless > len(speakers) / 4:
        log.warning(
            "%s of the %s %s of %s are far from any turn, and have no speaker; check that the "
            "turns are of this recording, and in seconds",
            f"{nameless:,}",
            f"{len(speakers):,}",
            unit,
            recording,
        )


def _word_costs(words: Sequence[Word], turns: list[Turn], speakers: list[str]) -> np.ndarray:
    """[word, speaker], with a last column for nobody."""
    starts, ends = np.array([(word.start, word.end) for word in words]).T[:, :, None]
    turn_starts, turn_ends = np.array([(turn.start, turn.end) for turn in turns]).T
    shared = np.minimum(ends, turn_ends) - np.maximum(starts, turn_starts)  # negative for a gap
    loosely = np.minimum(ends, turn_ends + _SLACK) - np.maximum(starts, turn_starts - _SLACK)
    within = shared.clip(0) + loosely.clip(0)
    by_turn = 1 - within / within.max(axis=1, keepdims=True).clip(1e-3) - shared.clip(max=0)
    lengths = turn_ends - turn_starts
    by_turn += _LONG_TURN_COST * lengths / (lengths + 1)
    owners = np.array([turn.speaker for turn in turns])
    columns = [by_turn[:, owners == speaker].min(axis=1) for speaker in speakers]
    return np.stack([*columns, np.full(len(words), 1 + _REACH_SECONDS)], axis=1)


def _cheapest_path(costs: np.ndarray, changes: np.ndarray) -> list[int]:
    """A column for each row, by Viterbi's algorithm. `changes[i]` is for a change before row i."""
    totals = [costs[0]]
    for row in range(1, len(costs)):
        totals.append(costs[row] + np.minimum(totals[-1], totals[-1].min() + changes[row]))
    path = [int(totals[-1].argmin())]
    for row in range(len(costs) - 1, 0, -1):
        before = totals[row - 1]
        stays = before[path[-1]] <= before.min() + changes[row]
        path.append(path[-1] if stays else int(before.argmin()))
    return path[::-1]


def _speakers_of(words: Sequence[Word], text: str, turns: Turns) -> list[str | None]:
    """Where turns overlap, or a word lies across two, it goes with the rest of its sentence."""
    near = turns.during(words[0].start - _REACH_SECONDS, words[-1].end + _REACH_SECONDS)
    if not near:
        return [None] * len(words)
    speakers = sorted({turn.speaker for turn in near})
    breaks = np.array(break_costs(words, spaces_before(words, text)))
    changes = np.minimum(_CHANGE_COST * breaks, _MOST_CHANGE_COST)
    path = _cheapest_path(_word_costs(words, near, speakers), changes)
    return [speakers[column] if column < len(speakers) else None for column in path]


def assign_segments(segments: Iterable[Segment], turns: Turns) -> list[Segment]:
    """Each is cut where its speaker changes."""
    assigned = []
    for segment in segments:
        timed = segment.words or [Word(segment.text, segment.start, segment.end)]
        speakers = _speakers_of(timed, segment.text, turns)
        if not segment.words:
            assigned.append(Segment(segment.text, segment.start, segment.end, speakers[0]))
            continue
        words = [word._replace(speaker=x) for word, x in zip(timed, speakers, strict=True)]
        cuts = [at for at in range(1, len(words)) if speakers[at] != speakers[at - 1]]
        assigned += cut_before(words, segment.text, cuts)
    return assigned


def assign_speakers(transcript: Transcript, turns: Turns) -> Transcript:
    segments = assign_segments(transcript.segments, turns)
    words = [word for segment in segments for word in segment.words]
    return transcript._replace(words=words, segments=tuple(segments))
