"""Mutes a call's channel wherever it holds only the other speaker, as echo or as bleed.

Left in, that speech would be transcribed twice. Being quiet does not tell it from a soft speaker.
What tells it is that it rises and falls with the other channel, in each band of frequencies.
"""

import dataclasses
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from elocute.data.audio.recordings import Recording
from elocute.runtime.errors import ElocuteError

_RATE = 8000
_HOP = 256
_FRAME_SECONDS = _HOP / _RATE
_WINDOW = np.hanning(2 * _HOP).astype(np.float32)
_BANDS = 32
_TINY = 1e-12
# In frames.
_LONGEST_DELAY = 16  # half a second, as a telephone line's echo may have
_RISE_FRAMES = 2
_TAIL_FRAMES = 12  # of a room's reverberation
_SYLLABLE_FRAMES = 3
_MARGIN_FRAMES = 4  # kept to either side of a channel's own speech
_PAUSE_FRAMES = 18  # within it, which are kept too
_BRIDGE_FRAMES = 16
_LEAST_FRAMES = 10
_MOST_FRAMES = 4000  # from which a leak is estimated
# Ratios of power.
_TAIL_DECAY = 0.6  # in each frame
_LOUD = 0.01  # of a channel's loudest
_CLEARLY_ABOVE = 8
_LEAST_OWN_SHARE = 0.25
_LEAST_CORRELATION = 0.3
_SHARE_ALONE = 0.6  # of a speaker's frames, in which the other is taken to be silent
_ALIKE = 0.4  # of two channels' sound that they have in common


def _band_powers(recording: Recording) -> np.ndarray:
    """[frame, band]. A frame's sum is its mean square."""
    held = np.zeros(_HOP // 2, np.float32)
    powers = [np.zeros((0, _BANDS), np.float32)]
    for block in itertools.chain(recording.blocks(_RATE), [np.zeros(2 * _HOP, np.float32)]):
        held = np.concatenate([held, np.nan_to_num(block, posinf=0, neginf=0)])
        if len(held) >= len(_WINDOW):
            frames = sliding_window_view(held, len(_WINDOW))[::_HOP]
            held = held[len(frames) * _HOP :]
            spectra = np.square(np.abs(np.fft.rfft(frames * _WINDOW)[:, 1:]))
            powers.append(spectra.reshape(len(frames), _BANDS, -1).sum(2, dtype=np.float32))
    return np.concatenate(powers) / (_HOP * np.square(_WINDOW).sum())


def _noise(powers: np.ndarray) -> np.ndarray:
    return np.quantile(powers, 0.1, axis=0)


def _delayed(powers: np.ndarray, frames: int) -> np.ndarray:
    return np.pad(powers, ((frames, 0), (0, 0)))[: len(powers)]


def _spread(powers: np.ndarray) -> np.ndarray:
    """The most that a room could make of them: a frame early or late, and dying away."""
    spread = np.maximum(powers, np.roll(powers, -1, axis=0))
    for late in range(1, _TAIL_FRAMES):
        np.maximum(spread[late:], powers[:-late] * _TAIL_DECAY ** (late - 1), out=spread[late:])
    return spread


class _Leak(NamedTuple):
    correlation: float
    delay: int
    frames: np.ndarray  # of the source, in which it is loud and the louder


def _rises(powers: np.ndarray, frames: np.ndarray) -> np.ndarray:
    ratios = (powers[frames] + _TINY) / (powers[frames - _RISE_FRAMES] + _TINY)
    return np.log(ratios).clip(-4, 4)


def _leaks(source: np.ndarray, target: np.ndarray) -> Iterator[_Leak]:
    """How well the target follows the source, at each delay."""
    levels, target_levels = source.sum(1), target.sum(1)
    loud = np.flatnonzero(levels > _LOUD * np.quantile(levels, 0.99))
    loud = loud[loud >= _RISE_FRAMES][:: len(loud) // _MOST_FRAMES + 1]
    for delay in range(_LONGEST_DELAY + 1):
        frames = loud[loud + delay < len(target)]
        frames = frames[levels[frames] > target_levels[frames + delay]]
        if len(frames) >= _LEAST_FRAMES:
            ratios = target_levels[frames + delay] / levels[frames]
            alone = frames[ratios <= np.quantile(ratios, _SHARE_ALONE)]
            is_strong = source[alone] > 0.1 * source[alone].max(1, keepdims=True)
            cause = _rises(source, alone)[is_strong]
            effect = _rises(target, alone + delay)[is_strong]
            cause, effect = cause - cause.mean(), effect - effect.mean()
            scale = np.linalg.norm(cause) * np.linalg.norm(effect) + _TINY
            yield _Leak(float(cause @ effect / scale), delay, frames)


def _leaked(source: np.ndarray, target: np.ndarray) -> np.ndarray | None:
    """The power that the source puts into the target. None if it puts in none."""
    leak = max(_leaks(source, target), key=lambda x: x.correlation, default=None)
    if leak is None or leak.correlation < _LEAST_CORRELATION:
        return None
    spread = _delayed(_spread(source), leak.delay)
    frames = leak.frames + leak.delay
    gains = np.median(target[frames] / (spread[frames] + _TINY), axis=0)
    return gains.clip(max=1) * spread


def _near(holds: np.ndarray, frames: int) -> np.ndarray:
    return sliding_window_view(np.pad(holds, frames), 2 * frames + 1).max(1)


def _crosstalk_frames(target: np.ndarray, leaked: np.ndarray) -> np.ndarray:
    noise = _noise(target)
    own_power = np.sum(target, axis=1, where=target > _CLEARLY_ABOVE * (leaked + noise))
    is_own = own_power > _LEAST_OWN_SHARE * target.sum(1)
    is_own = ~_near(~is_own, _SYLLABLE_FRAMES // 2)  # anything briefer is no speech
    is_own = ~_near(~_near(is_own, _PAUSE_FRAMES // 2), _PAUSE_FRAMES // 2)
    is_leak_heard = _near((leaked - noise).max(1) > 0, _BRIDGE_FRAMES)
    return is_leak_heard & ~_near(is_own, _MARGIN_FRAMES)


def _are_alike(first: np.ndarray, second: np.ndarray) -> bool:
    louder = np.maximum(first, second)
    is_sound = louder > 4 * _CLEARLY_ABOVE * _noise(louder)
    return bool(np.minimum(first, second)[is_sound].sum() > _ALIKE * louder[is_sound].sum())


@dataclasses.dataclass(frozen=True, eq=False)
class _Muted:
    """A channel with faint noise in the place of some frames, since a cut to zero is a sound."""

    channel: Recording
    is_muted: np.ndarray
    noise_level: float

    @property
    def name(self) -> str:
        return self.channel.name

    def seconds(self) -> float:
        return self.channel.seconds()

    def stored_rate(self) -> int:
        return self.channel.stored_rate()

    def channels(self) -> list[Recording]:
        return [self]

    def read(self, rate: int) -> np.ndarray:
        return np.concatenate([np.zeros(0, np.float32), *self.blocks(rate)])

    def blocks(self, rate: int) -> Iterator[np.ndarray]:
        generator = np.random.default_rng(0)
        middles = (np.arange(len(self.is_muted)) + 0.5) * _FRAME_SECONDS * rate
        position = 0
        for block in self.channel.blocks(rate):
            fade = np.interp(position + np.arange(len(block)), middles, self.is_muted)
            noise = generator.normal(0, self.noise_level, len(block))
            yield ((1 - fade) * block + fade * noise).astype(np.float32)
            position += len(block)


def separate_channels(recording: Recording) -> list[Recording]:
    """Each channel, with only its own speaker. One that nothing leaks into is left as it is."""
    channels = recording.channels()
    cure = "give --speakers the turns from a diariser, as an RTTM file"
    if len(channels) == 1:
        raise ElocuteError(
            f"{recording.name} has one channel, which tells no speakers apart; {cure}"
        )
    powers = [_band_powers(channel) for channel in channels]
    frame_count = max(map(len, powers))  # a video's sound tracks may differ in length
    powers = [np.pad(x, ((0, frame_count - len(x)), (0, 0))) for x in powers]
    for first, second in itertools.combinations(range(len(channels)), 2):
        if _are_alike(powers[first], powers[second]):
            raise ElocuteError(
                f"channels {first} and {second} of {recording.name} hold much the same sound, "
                f"and so tell no speakers apart; {cure}"
            )
    separated = []
    for channel, target in zip(channels, powers, strict=True):
        from_others = (_leaked(source, target) for source in powers if source is not target)
        if leaks := [leak for leak in from_others if leak is not None]:
            is_muted = _crosstalk_frames(target, np.sum(leaks, axis=0))
            channel = _Muted(channel, is_muted, float(np.sqrt(_noise(target).sum())))
        separated.append(channel)
    return separated
