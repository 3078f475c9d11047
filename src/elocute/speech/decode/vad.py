"""Whether anyone is speaking, by Silero's detector."""

import functools
from collections.abc import Iterable
from importlib import metadata

import numpy as np
import safetensors.torch
import soxr
import torch
from numpy.lib.stride_tricks import sliding_window_view
from torch import Tensor, nn
from torch.nn import functional

from elocute.data.audio.reading import in_frames

_RATE = 16_000
_FRAME = 512
_CONTEXT = 64
FRAME_SECONDS = _FRAME / _RATE
_ENOUGH_SECONDS = 3
_SURE = 0.9
_SYLLABLE_FRAMES = 3
_USUAL_PEAK = 0.1  # the detector misses speech that is much quieter
_MOST_GAIN = 300
_LEVEL_FRAMES = 24  # over which a frame's level is taken
_STEADY_FRAMES = 3
_STEADY_DB = 4
_QUIET_DB = 20  # below the loudest speech of a clip
_LIFTED_DB = 6
_NEARBY_FRAMES = 8  # to either side
_QUIET_SPEECH_FRAMES = 12


@functools.cache
def _weights() -> dict[str, Tensor]:
    # Importing the package would set torch to one thread, and its model takes a frame at a time.
    package = metadata.distribution("silero-vad")
    file = package.locate_file("silero_vad/data/silero_vad_16k.safetensors")
    return safetensors.torch.load_file(str(file))


@functools.cache
def _lstm() -> nn.LSTM:
    lstm = nn.LSTM(128, 128, device="meta")
    weights = {x: _weights()[f"lstm_cell.{x.removesuffix('_l0')}"] for x in lstm.state_dict()}
    lstm.load_state_dict(weights, assign=True)
    return lstm


def _layer(name: str, x: Tensor, stride: int = 1) -> Tensor:
    weight = _weights()[f"{name}.weight"]
    return functional.conv1d(x, weight, _weights()[f"{name}.bias"], stride, weight.shape[2] // 2)


class VoiceDetector:
    """For one recording, which is given block by block."""

    def __init__(self, rate: int, amplifies: bool = True) -> None:
        """If it `amplifies`, it hears each quiet passage at a usual level."""
        self._amplifies = amplifies
        self._peaks = torch.zeros(_LEVEL_FRAMES - 1)
        self._resampler = soxr.ResampleStream(rate, _RATE, 1) if rate != _RATE else None
        self._waiting = torch.zeros(_CONTEXT)
        self._state: tuple[Tensor, Tensor] | None = None

    def _amplified(self, frames: Tensor) -> Tensor:
        peaks = torch.cat([self._peaks, frames.abs().amax(1)])
        self._peaks = peaks[len(frames) :]
        levels = peaks.unfold(0, _LEVEL_FRAMES, 1).amax(1, keepdim=True)
        return frames * (_USUAL_PEAK / levels).clamp(1, _MOST_GAIN)

    @torch.no_grad()
    @torch.autocast("cpu", enabled=False)
    def __call__(self, samples: np.ndarray) -> np.ndarray:
        """The probability of speech in each frame that these samples complete."""
        samples = np.nan_to_num(samples, posinf=0, neginf=0)
        if self._resampler:
            samples = self._resampler.resample_chunk(samples)
        self._waiting = torch.cat([self._waiting, torch.from_numpy(samples)])
        if len(self._waiting) < _CONTEXT + _FRAME:
            return np.zeros(0, np.float32)
        frames = self._waiting.unfold(0, _CONTEXT + _FRAME, _FRAME)
        self._waiting = self._waiting[len(frames) * _FRAME :]
        if self._amplifies:
            frames = self._amplified(frames)
        padded = functional.pad(frames[:, None], (0, _CONTEXT), "reflect")
        spectra = functional.conv1d(padded, _weights()["stft_conv.weight"], stride=128)
        real, imaginary = spectra.chunk(2, 1)
        x = torch.hypot(real, imaginary)
        for number, stride in enumerate((1, 2, 2, 1), 1):
            x = _layer(f"conv{number}", x, stride).relu()
        x, self._state = _lstm()(x[:, :, 0], self._state)
        return _layer("final_conv", x.relu()[:, :, None]).sigmoid().flatten().numpy()


def has_speech(blocks: Iterable[np.ndarray], rate: int) -> bool:
    """Whether the detector is sure of some seconds' worth. It reads no further than that."""
    detect = VoiceDetector(rate)
    seconds = 0.0
    for block in blocks:
        seconds += FRAME_SECONDS * np.count_nonzero(detect(block) > _SURE)
        if seconds >= _ENOUGH_SECONDS:
            return True
    return False


def voice_probability(samples: np.ndarray, rate: int) -> float:
    """Of the syllable's worth of a clip that is most like speech."""
    probs = VoiceDetector(rate)(np.pad(samples, (0, rate // 10)))
    return float(np.convolve(probs, np.ones(_SYLLABLE_FRAMES)).max()) / _SYLLABLE_FRAMES


def _amplitude(decibels: float) -> float:
    return 10 ** (decibels / 20)


def is_steady(samples: np.ndarray, rate: int) -> bool:
    """Whether a clip's level hardly moves, as in hiss or hum. Syllables would move it."""
    levels = in_frames(samples, round(_STEADY_FRAMES * FRAME_SECONDS * rate)).std(1)
    return len(levels) > 2 and levels.max() < np.quantile(levels, 0.2) * _amplitude(_STEADY_DB)


def are_as_loud(first: np.ndarray, second: np.ndarray) -> bool:
    quieter, louder = sorted(np.abs(x).max(initial=0) for x in (first, second))
    return bool(louder <= quieter * _amplitude(_QUIET_DB))


def _largest_nearby(values: np.ndarray) -> np.ndarray:
    return sliding_window_view(np.pad(values, _NEARBY_FRAMES), 2 * _NEARBY_FRAMES + 1).max(1)


def amplify_quiet_speech(samples: np.ndarray, rate: int) -> np.ndarray | None:
    """The clip with a far quieter speaker raised nearly to the loudest. None if it has none.

    Whisper takes such a speaker for background noise, and writes none of their words.
    """
    size = round(FRAME_SECONDS * rate)
    peaks = np.abs(in_frames(samples, size)).max(1)
    if len(peaks) < _QUIET_SPEECH_FRAMES:
        return None
    levels = _largest_nearby(peaks)
    # Most clips have no sound that is both quiet and well above their noise, which is quick to see.
    is_quiet = levels < levels.max() / _amplitude(_QUIET_DB)
    is_sound = levels > np.quantile(peaks, 0.1) * _amplitude(_LIFTED_DB)
    if np.count_nonzero(is_quiet & is_sound) < _QUIET_SPEECH_FRAMES:
        return None
    is_speech = VoiceDetector(rate)(np.pad(samples, (0, rate // 5)))[: len(peaks)] > _SURE
    loudest = levels[is_speech].max(initial=0)
    is_quiet = is_speech & (levels < loudest / _amplitude(_QUIET_DB))
    if np.count_nonzero(is_quiet) < _QUIET_SPEECH_FRAMES:
        return None
    # The pauses are raised no more than the speech is.
    gains = loudest / _amplitude(_LIFTED_DB) / levels.clip(np.median(levels[is_quiet]))
    gains = np.where(_largest_nearby(is_quiet), gains.clip(1), 1)
    middles = (np.arange(len(gains)) + 0.5) * size
    return (samples * np.interp(np.arange(len(samples)), middles, gains)).astype(np.float32)
