"""Which of a file's sound tracks are heard.

A meeting has a track for each speaker. These are mixed, and a silent one is left out. A film's
tracks are versions of one sound, so the default one is used, or else the first. Versions are known
by their language and other tags, or by being loud at the same times.

Channels are numbered through all the tracks. So with two mono tracks `--channel 1` is the second,
and with two stereo tracks `--channel 2` is its left.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

FRAME_SECONDS = 0.5
_SILENT = 1e-4  # the RMS of a track's loudest frame
_PAUSE = 0.03  # of that
_ALIKE = 0.5  # the correlation of two versions' loudness
_NEW_SHARE = 0.05  # of a track's energy, in the pauses of the others


class SoundTrack(NamedTuple):
    channels: int
    rate: int
    language: str | None
    is_default: bool
    is_extra: bool
    """It is tagged as a commentary, a description for the blind, or the like."""


def by_preference(tracks: Sequence[SoundTrack]) -> list[int]:
    """The tracks' numbers, from the one that a player would choose."""
    return sorted(range(len(tracks)), key=lambda n: (tracks[n].is_extra, not tracks[n].is_default))


def _groups(tracks: Sequence[SoundTrack]) -> Iterator[list[int]]:
    """Each is the tracks whose tags let them be heard together."""
    left = by_preference(tracks)
    while left:
        first = tracks[left[0]]
        group = [
            number
            for number in left
            if tracks[number].is_extra == first.is_extra
            and tracks[number].language in (first.language, None)
        ]
        left = [number for number in left if number not in group]
        yield group


def loudness_of(frames: Iterable[np.ndarray]) -> np.ndarray:
    return np.array([np.sqrt(np.square(x, dtype=np.float64).mean()) for x in frames])


def _adds_sound(loudness: np.ndarray, heard: list[np.ndarray]) -> bool:
    """False for a copy of what is heard already, a part of it, or a dubbed version."""
    sounding = np.any([other > _PAUSE * other.max() for other in heard], axis=0)
    near_sound = sounding.copy()  # versions are not quite in step
    near_sound[1:] |= sounding[:-1]
    near_sound[:-1] |= sounding[1:]
    energy = np.square(loudness)
    if energy[~near_sound].sum() > _NEW_SHARE * energy.sum():
        return True
    with np.errstate(invalid="ignore"):  # a steady sound correlates with nothing
        return not any(np.corrcoef(loudness, other)[0, 1] > _ALIKE for other in heard)


def choose(tracks: Sequence[SoundTrack], measure: Callable[[int], np.ndarray]) -> list[int]:
    """The numbers of those to mix. `measure` gives a track's RMS in each frame."""
    for group in _groups(tracks):
        curves = {number: measure(number) for number in group}
        frames = 1 + max(map(len, curves.values()))
        heard: dict[int, np.ndarray] = {}
        for number, curve in curves.items():
            loudness = np.pad(curve, (0, frames - len(curve)))
            if loudness.max() > _SILENT and (not heard or _adds_sound(loudness, [*heard.values()])):
                heard[number] = loudness
        if heard:
            return list(heard)
    return by_preference(tracks)[:1]
