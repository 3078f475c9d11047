"""What FAMBench's RNN-T computes under `--nodali`: torchaudio's `MelSpectrogram`, in decibels."""

from pathlib import Path

import torch
from torch import Tensor

from elocute.config.section import Size
from elocute.speech.filterbank import Filterbank, FilterbankConfig, htk_filters

_RANGE_DECIBELS = 20


class FambenchFeaturesConfig(FilterbankConfig):
    fft_size: Size = 512
    """A frame's length too. Frames lie half of that apart."""

    def build(self, folder: Path, dropout: float) -> Filterbank:
        return FambenchFilterbank(self)


class FambenchFilterbank(Filterbank):
    def __init__(self, config: FambenchFeaturesConfig) -> None:
        super().__init__(config, 0, 0, config.fft_size)
        self.frame_size, self.hop = config.fft_size, max(config.fft_size // 2, 1)
        self._register(
            window=torch.hann_window(self.frame_size, dtype=torch.float64),
            filters=htk_filters(self.bins, self.fft_size, self.sample_rate),
        )

    def stream(self) -> None:
        """It cannot stream: each frame depends on the utterance's loudest."""

    def frame_counts(self, sample_counts: Tensor) -> Tensor:
        return torch.where(sample_counts > 0, sample_counts // self.hop + 1, 0)

    def _features(self, audio: Tensor, lengths: Tensor, first: int) -> Tensor:
        frames = self._mirrored_frames(audio, lengths, self.frame_size // 2, repeat=False)
        return self._decibels(frames, lengths, _RANGE_DECIBELS)
