"""Cuts long audio at its pauses, so that the segments are like the utterances that models learn."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from elocute.data.audio.reading import in_frames, moving_power
from elocute.speech.decode.vad import FRAME_SECONDS, VoiceDetector, are_as_loud

_QUIET_SECONDS = 0.2
_PAUSE_SECONDS = 0.5
_PAUSE_DB = 20  # below the loudest such stretch nearby
_SHORTEST_SECONDS = 1
_TICKS_A_SECOND = 100
# In the detector's frames, of 32 ms.
_ONSET_FRAMES = 6  # speech has begun if their mean probability is over `_SPEECH`
_PAUSE_FRAMES = 19  # and has ended if each one's is under `_NO_SPEECH`
_MARGIN_FRAMES = 12  # kept to either side of it
_GAP_FRAMES = 47  # no less than this is left out between two segments
_SPEECH = 0.7
_NO_SPEECH = 0.35
Stretch = tuple[float, np.ndarray]  # its start in seconds, and its samples


class Gap(NamedTuple):
    """Audio that is left out of a clip."""

    at: float  # seconds, as if the clip went on unbroken from its start
    seconds: float


class Clip(NamedTuple):
    """A part of a recording, at the model's rate."""

    name: str
    start: float  # seconds into its recording
    samples: np.ndarray
    rate: int
    is_levelled: bool = False  # a quiet speaker in it has been amplified
    gaps: tuple[Gap, ...] = ()

    @property
    def seconds(self) -> float:
        return len(self.samples) / self.rate

    @property
    def end(self) -> float:
        """In seconds into its recording."""
        return self.start + self.seconds + sum(gap.seconds for gap in self.gaps)


def quietest(samples: np.ndarray, rate: int) -> int:
    """The middle of the quietest fifth of a second."""
    window = min(int(_QUIET_SECONDS * rate), len(samples) // 2)
    return int(moving_power(samples, window).argmin()) + window // 2 if window else 0


def _first_pause(samples: np.ndarray, rate: int) -> int | None:
    """The middle of the first pause that has sound both before and after it."""
    tick = rate // _TICKS_A_SECOND
    window = int(_PAUSE_SECONDS * _TICKS_A_SECOND)
    ticks = in_frames(samples, tick)
    if len(ticks) <= window:
        return None
    power = moving_power(np.linalg.norm(ticks, axis=1), window)
    loud = np.flatnonzero(power >= power.max() * 10 ** (-_PAUSE_DB / 10))
    middles = (loud[:-1] + loud[1:] + window) * tick // 2
    pauses = middles[(np.diff(loud) > 1) & (middles >= _SHORTEST_SECONDS * rate)]
    return int(pauses[0]) if len(pauses) else None


def cut_at_pauses(
    blocks: Iterable[np.ndarray], rate: int, longest_seconds: float
) -> Iterator[Stretch]:
    """By loudness, and leaving nothing out. Holds one segment and one block at a time.

    Where no pause comes soon enough, the cut is at the quietest moment.
    """
    longest = int(longest_seconds * rate)
    start = 0
    held = np.zeros(0, np.float32)
    for block in blocks:
        held = np.concatenate([held, block])
        while len(held) > longest:
            end = _first_pause(held[:longest], rate)
            end = end or longest // 4 + quietest(held[longest // 4 : longest], rate)
            yield start / rate, held[:end]
            start += end
            held = held[end:]
    while end := _first_pause(held, rate):
        yield start / rate, held[:end]
        start += end
        held = held[end:]
    yield start / rate, held


def _windows(probs: np.ndarray, size: int) -> np.ndarray:
    return sliding_window_view(probs, size) if len(probs) >= size else np.zeros((0, size))


def _first(holds: np.ndarray) -> int | None:
    return int(holds.argmax()) if holds.any() else None


class SpeechCutter:
    """Holds the audio since the last cut, with each frame's probability of speech."""

    def __init__(
        self, rate: int, longest_seconds: float, pause_seconds: float | None = None
    ) -> None:
        self._rate = rate
        self._pause = round(pause_seconds / FRAME_SECONDS) if pause_seconds else _PAUSE_FRAMES
        self._longest = int(longest_seconds / FRAME_SECONDS)
        self._detect = VoiceDetector(rate)
        self._samples = self._probs = np.zeros(0, np.float32)
        self._frames_done = 0
        self._is_in_gap = False  # what came just before is left out
        self._is_in_speech = False  # the last cut could not wait for a pause

    def add(self, block: np.ndarray) -> None:
        self._samples = np.concatenate([self._samples, block])
        self._probs = np.concatenate([self._probs, self._detect(block)])

    def _take(self, frames: int) -> Stretch:
        per_frame = FRAME_SECONDS * self._rate
        start = round(self._frames_done * per_frame)
        end = round((self._frames_done + frames) * per_frame)
        taken, self._samples = np.split(self._samples, [end - start])
        self._probs = self._probs[frames:]
        self._frames_done += frames
        return start / self._rate, taken

    def _onset(self) -> int | None:
        """Where speech begins, once any long gap before it has been dropped."""
        if self._is_in_speech:
            return 0
        onset = _first(_windows(self._probs, _ONSET_FRAMES).mean(1) > _SPEECH)
        gap = len(self._probs) - _ONSET_FRAMES + 1 if onset is None else onset
        if gap > _MARGIN_FRAMES and (self._is_in_gap or gap > min(_GAP_FRAMES, self._longest // 2)):
            self._take(gap - _MARGIN_FRAMES)
            self._is_in_gap = True
            return None if onset is None else _MARGIN_FRAMES
        return onset

    def speech_start(self) -> float | None:
        """In seconds: where the next segment starts, if its speech has begun."""
        return None if self._onset() is None else self._frames_done * FRAME_SECONDS

    def _least_like_speech(self, first: int) -> int:
        probs = _windows(self._probs[first : self._longest], _ONSET_FRAMES).mean(1)
        if probs.min() < _SPEECH:
            return first + int(probs.argmin()) + _ONSET_FRAMES // 2
        per_frame = FRAME_SECONDS * self._rate
        samples = self._samples[round(first * per_frame) : round(self._longest * per_frame)]
        return first + round(quietest(samples, self._rate) / per_frame)

    def segments(self, is_last: bool) -> Iterator[Stretch]:
        """Those that have ended."""
        while (onset := self._onset()) is not None:
            first = onset + _ONSET_FRAMES // 2
            windows = _windows(self._probs[first : self._longest], self._pause)
            if (pause := _first(windows.max(1) < _NO_SPEECH)) is not None:
                yield self._take(first + pause + min(_MARGIN_FRAMES, self._pause))
            elif len(self._probs) >= self._longest:
                yield self._take(self._least_like_speech(max(first, self._longest // 4)))
            else:
                if is_last and len(self._samples):
                    yield self._take(len(self._probs) + _PAUSE_FRAMES)
                return
            self._is_in_gap, self._is_in_speech = False, pause is None


def cut_out_speech(
    blocks: Iterable[np.ndarray],
    rate: int,
    longest_seconds: float,
    pause_seconds: float | None = None,
) -> Iterator[Stretch]:
    """By a voice activity detector. Each segment comes as soon as the pause after it is heard."""
    cutter = SpeechCutter(rate, longest_seconds, pause_seconds)
    for block in blocks:
        cutter.add(block)
        yield from cutter.segments(is_last=False)
    yield from cutter.segments(is_last=True)


def merge_segments(
    segments: Iterable[Stretch], rate: int, longest_seconds: float
) -> Iterator[Stretch]:
    """Joins those that touch, for as long as they fit and are about as loud."""
    first_start = 0.0
    held: list[np.ndarray] = []
    for start, samples in segments:
        count = sum(map(len, held))
        touches = round((start - first_start) * rate) == count
        fits = count + len(samples) <= longest_seconds * rate
        if held and not (touches and fits and are_as_loud(held[-1], samples)):
            yield first_start, np.concatenate(held)
            held = []
        if not held:
            first_start = start
        held.append(samples)
    if held:
        yield first_start, np.concatenate(held)
