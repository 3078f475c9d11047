"""The log-mel filterbanks of the MLPerf RNN-T, and of FAMBench's copy of it."""

import math
from pathlib import Path

import torch
from torch import Tensor

from elocute.config.section import Amount, Size
from elocute.speech.filterbank import (
    Filterbank,
    FilterbankConfig,
    FramedFilterbankConfig,
    htk_filters,
    slaney_filters,
)

_DITHER_PERIOD = 2**16
_RANGE_DECIBELS = 20


class MlperfFeaturesConfig(FramedFilterbankConfig):
    dither: Amount = 0.0
    """Deviation of the noise that is added."""

    def build(self, folder: Path, dropout: float) -> Filterbank:
        return MlperfFilterbank(self)


class MlperfFilterbank(Filterbank):
    """DALI's: centred frames and Slaney's filters. The dither is the same noise each time."""

    noise: Tensor

    def __init__(self, config: MlperfFeaturesConfig) -> None:
        super().__init__(config, config.window_ms, config.hop_ms, config.fft_size)
        self.config = config
        phases = (torch.arange(self.frame_size, dtype=torch.float64) + 0.5) / self.frame_size
        noise = torch.randn(_DITHER_PERIOD, generator=torch.Generator().manual_seed(0))
        self._register(
            window=torch.sin(math.pi * phases) ** 2,
            filters=slaney_filters(self.bins, self.fft_size, self.sample_rate),
            noise=config.dither * noise,
        )

    def _features(self, audio: Tensor, lengths: Tensor, first: int) -> Tensor:
        indices = torch.arange(first, first + audio.shape[1], device=audio.device)
        audio = audio + self.noise[indices % _DITHER_PERIOD]
        audio = audio - self.config.preemphasis * torch.cat([audio[:, :1], audio[:, :-1]], 1)
        frames = self._mirrored_frames(audio, lengths, self.frame_size // 2, repeat=False)
        return self._energies(frames).clamp_min_(1e-20).log_()


class FambenchFeaturesConfig(FilterbankConfig):
    fft_size: Size = 512
    """A frame's length too. Frames lie half of that apart."""

    def build(self, folder: Path, dropout: float) -> Filterbank:
        return FambenchFilterbank(self)


class FambenchFilterbank(Filterbank):
    """As under its `--nodali`: torchaudio's `MelSpectrogram`, in decibels."""

    can_stream = False  # each frame depends on the utterance's loudest

    def __init__(self, config: FambenchFeaturesConfig) -> None:
        super().__init__(config, 0, 0, config.fft_size)
        self.frame_size, self.hop = config.fft_size, max(config.fft_size // 2, 1)
        self._register(
            window=torch.hann_window(self.frame_size, dtype=torch.float64),
            filters=htk_filters(self.bins, self.fft_size, self.sample_rate),
        )

    def _features(self, audio: Tensor, lengths: Tensor, first: int) -> Tensor:
        frames = self._mirrored_frames(audio, lengths, self.frame_size // 2, repeat=False)
        return self._decibels(frames, lengths, _RANGE_DECIBELS)
