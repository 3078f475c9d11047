"""Cuts a recording into utterances that each have one speaker, to train on."""

import heapq
import itertools
from collections.abc import Iterator
from pathlib import PurePath
from typing import NamedTuple

import numpy as np

from elocute.data.audio.recordings import FileRecording, Recording
from elocute.speech.decode.clips import ClipDecoder
from elocute.speech.decode.recordings import segments_of
from elocute.speech.decode.segmenting import Clip, quietest
from elocute.speech.speakers.crosstalk import separate_channels
from elocute.speech.speakers.rttm import Diarisation
from elocute.speech.speakers.source import Speakers
from elocute.speech.speakers.turns import Turns, check_fit

_TICKS_A_SECOND = 100
# In ticks.
_LEAST_OVERLAP = 20  # diarisers are no more exact than this
_LEAST_BESIDE_OVERLAP = 250  # of one person's speech; less is only the end of a phrase
_SEARCH = 60  # for a gap between words, before and after an overlap
_LONGEST_GAP = 200  # between turns; speech in a longer one is nobody's
_MARGIN = 30  # of such a gap, which stays with the turn beside it
_SHORTEST = 15
_NOBODY = -1
_SEVERAL = -2


class Utterance(NamedTuple):
    clip: Clip
    channel: int | None
    speaker: str | None = None
    has_overlap: bool = False  # someone else speaks in it too


class _Run(NamedTuple):
    first: int
    after: int
    who: int  # a speaker's number, `_NOBODY` or `_SEVERAL`


def _runs(who: np.ndarray) -> list[_Run]:
    edges = [0, *(np.flatnonzero(np.diff(who)) + 1).tolist(), len(who)]
    return [_Run(first, after, int(who[first])) for first, after in itertools.pairwise(edges)]


def _joined(runs: list[_Run]) -> list[_Run]:
    groups = (list(group) for _, group in itertools.groupby(runs, lambda run: run.who))
    return [group[0]._replace(after=group[-1].after) for group in groups]


def _stretches(speaks: np.ndarray) -> list[_Run]:
    """What becomes an utterance each, with gaps between. `speaks` is [speaker, tick]."""
    counts = speaks.sum(0)
    who = np.select([counts == 0, counts == 1], [_NOBODY, speaks.argmax(0)], _SEVERAL)
    runs = []
    for run in _runs(who):
        length = run.after - run.first
        if run.who == _NOBODY:
            if length > _LONGEST_GAP:
                first, after = run.first and run.first + _MARGIN, run.after - _MARGIN
                runs.append(_Run(first, after, _NOBODY))
        elif run.who != _SEVERAL or length >= _LEAST_OVERLAP:
            runs.append(run)
    runs = _joined(runs)
    overlap_edges = {edge for run in runs if run.who == _SEVERAL for edge in run[:2]}
    for at, run in enumerate(runs):
        if run.after - run.first < _LEAST_BESIDE_OVERLAP and overlap_edges.intersection(run[:2]):
            runs[at] = run._replace(who=_SEVERAL)
    return _joined(runs)


def _cut_between(clip: Clip, before: _Run, following: _Run) -> int:
    """A sample in the gap. Someone speaks on through an overlap's edge, so the cut moves off it."""
    first, after = before.after, following.first
    if following.who == _SEVERAL and first == after:
        first = max(first - _SEARCH, (before.first + before.after) // 2)
    elif before.who == _SEVERAL and first == after:
        after = min(after + _SEARCH, (following.first + following.after) // 2)
    first, after = (tick * clip.rate // _TICKS_A_SECOND for tick in (first, after))
    return first + quietest(clip.samples[first:after], clip.rate)


def cut_at_turns(clip: Clip, turns: Turns, channel: int | None) -> Iterator[Utterance]:
    """Where several people speak at once, the utterance is that of the one who says most."""
    within = turns.during(clip.start, clip.start + clip.seconds)
    names = sorted({turn.speaker for turn in within})
    times = clip.start + (np.arange(int(clip.seconds * _TICKS_A_SECOND)) + 0.5) / _TICKS_A_SECOND
    speaks = np.zeros((len(names), len(times)), bool)
    for turn in within:
        speaks[names.index(turn.speaker)] |= (turn.start <= times) & (times < turn.end)
    runs = _stretches(speaks) if speaks.any() else []
    if not runs:
        yield Utterance(clip, channel)
        return
    cuts = [0, *(_cut_between(clip, *pair) for pair in itertools.pairwise(runs)), len(clip.samples)]
    for run, (first, after) in zip(runs, itertools.pairwise(cuts), strict=True):
        piece = clip._replace(
            start=clip.start + first / clip.rate, samples=clip.samples[first:after]
        )
        if piece.seconds * _TICKS_A_SECOND >= _SHORTEST:
            most = int(speaks[:, run.first : run.after].sum(1).argmax())
            speaker = None if run.who == _NOBODY else names[most]
            yield Utterance(piece, channel, speaker, run.who == _SEVERAL)


def _clips_of(decoder: ClipDecoder, recording: Recording) -> Iterator[Clip]:
    return segments_of(decoder, recording, decoder.config.vad)


def _of_channel(decoder: ClipDecoder, side: Recording, number: int) -> Iterator[Utterance]:
    # Training holds out whole speakers, and one channel has other people in other calls.
    speaker = f"{PurePath(side.name).stem} channel {number}"
    return (Utterance(clip, number, speaker) for clip in _clips_of(decoder, side))


def _of_turns(decoder: ClipDecoder, recording: FileRecording, turns: Turns) -> Iterator[Utterance]:
    speakers = []
    for clip in _clips_of(decoder, recording):
        for utterance in cut_at_turns(clip, turns, recording.channel):
            speakers.append(utterance.speaker)
            yield utterance
    check_fit(speakers, "utterances", recording.name)


def utterances_of(
    decoder: ClipDecoder, recording: FileRecording, speakers: Speakers | None
) -> Iterator[Utterance]:
    """In the order in which they start. Without `speakers`, they are cut only at pauses."""
    if speakers is None:
        return (Utterance(clip, recording.channel) for clip in _clips_of(decoder, recording))
    if isinstance(speakers, Diarisation):
        return _of_turns(decoder, recording, Turns(speakers.turns_of(recording.name)))
    sides = enumerate(separate_channels(recording))
    by_channel = (_of_channel(decoder, side, number) for number, side in sides)
    return heapq.merge(*by_channel, key=lambda utterance: utterance.clip.start)
