"""Whether anyone is speaking, by Silero's detector."""

import functools
from collections.abc import Iterable
from importlib import metadata

import numpy as np
import safetensors.torch
import soxr
import torch
from torch import Tensor, nn
from torch.nn import functional

_RATE = 16_000
_FRAME = 512
_CONTEXT = 64
FRAME_SECONDS = _FRAME / _RATE
_ENOUGH_SECONDS = 3
_SURE = 0.9
_WORD_FRAMES = 6
_BEYOND_DOUBT = 0.97  # a sneeze or a cry seldom reaches it, and a word nearly always does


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

    def __init__(self, rate: int) -> None:
        self._resampler = soxr.ResampleStream(rate, _RATE, 1) if rate != _RATE else None
        self._waiting = torch.zeros(_CONTEXT)
        self._state: tuple[Tensor, Tensor] | None = None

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
        padded = functional.pad(frames[:, None], (0, _CONTEXT), "reflect")
        x = torch.hypot(
            *functional.conv1d(padded, _weights()["stft_conv.weight"], stride=128).chunk(2, 1)
        )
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


def has_clear_word(samples: np.ndarray, rate: int) -> bool:
    chances = VoiceDetector(rate)(np.pad(samples, (0, rate // 10)))
    return bool(np.convolve(chances, np.ones(_WORD_FRAMES)).max() > _BEYOND_DOUBT * _WORD_FRAMES)
