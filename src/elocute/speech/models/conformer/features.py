"""Kaldi's log-mel filterbank, which sherpa-onnx computes too."""

from pathlib import Path

import torch
from torch import Tensor

from elocute.speech.filterbank import Filterbank, FilterbankConfig, mel_filters

_PREEMPHASIS = 0.97
_LOW_HZ = 20


def povey_window(size: int) -> Tensor:
    return torch.hann_window(size, periodic=False, dtype=torch.float64) ** 0.85


class KaldiConfig(FilterbankConfig):
    def build(self, folder: Path, dropout: float) -> Filterbank:
        return KaldiFilterbank(self)


class KaldiFilterbank(Filterbank):
    """With sherpa-onnx's defaults: 25 ms frames every 10 ms, mirrored edges and no dither."""

    sherpa_features = "kaldi"
    hertz_below_nyquist = 400

    def __init__(self, config: FilterbankConfig) -> None:
        super().__init__(config, window_ms=25, hop_ms=10)
        self.top_hertz = self.sample_rate / 2 - self.hertz_below_nyquist
        band = _LOW_HZ, self.top_hertz
        self._register(
            window=povey_window(self.frame_size),
            filters=mel_filters(self.bins, self.fft_size, self.sample_rate, band),
        )

    def frame_counts(self, sample_counts: Tensor) -> Tensor:
        return (sample_counts + self.hop // 2) // self.hop

    def _windowed(self, frames: Tensor) -> Tensor:
        return self._emphasised(frames, self.window)

    def _emphasised(self, frames: Tensor, window: Tensor) -> Tensor:
        padded = frames.new_zeros(*frames.shape[:-1], self.fft_size)
        emphasised = padded[..., : self.frame_size]
        # The window's first value is 0, so the first sample needs no rule of its own.
        torch.add(frames[..., 1:], frames[..., :-1], alpha=-_PREEMPHASIS, out=emphasised[..., 1:])
        emphasised.sub_(frames.mean(-1, keepdim=True), alpha=1 - _PREEMPHASIS).mul_(window)
        return padded

    def _features(self, audio: Tensor, lengths: Tensor, first: int) -> Tensor:
        before = self.frame_size // 2 - self.hop // 2
        energies = self._energies(self._mirrored_frames(audio, lengths, before, repeat=True))
        return energies.clamp_min_(torch.finfo(torch.float32).eps).log_()
