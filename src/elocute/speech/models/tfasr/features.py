"""TensorFlowASR's features."""

import math
from pathlib import Path
from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional

from elocute.nn.layers import length_mask
from elocute.speech.filterbank import Filterbank, FramedFilterbankConfig, mel_filters


class TfasrFeaturesConfig(FramedFilterbankConfig):
    normalize_peak: bool = True
    """Scale each utterance to a peak of 1."""
    spectrum: Literal["log_mel", "spectrogram", "mfcc"] = "log_mel"
    """What a frame holds."""

    def build(self, folder: Path, dropout: float) -> Filterbank:
        return TfasrFilterbank(self)


class TfasrFilterbank(Filterbank):
    """Whole frames only, in decibels, down to 80 below the utterance's loudest."""

    can_stream = False  # each frame depends on the utterance's peak and its loudest frame
    cosines: Tensor

    def __init__(self, config: TfasrFeaturesConfig) -> None:
        super().__init__(config, config.window_ms, config.hop_ms, config.fft_size)
        self.config = config
        filters = mel_filters(self.bins, self.fft_size, self.sample_rate, (0, self.sample_rate / 2))
        order = torch.arange(self.bins, dtype=torch.float64)
        cosines = torch.cos(math.pi * (order[:, None] + 0.5) * order / self.bins)
        self._register(
            window=torch.hann_window(self.frame_size, dtype=torch.float64),
            filters=torch.eye(len(filters)) if config.spectrum == "spectrogram" else filters,
            cosines=cosines * math.sqrt(2 / self.bins),
        )

    def frame_counts(self, sample_counts: Tensor) -> Tensor:
        return ((sample_counts - self.frame_size) // self.hop + 1).clamp_min(0)

    def _features(self, audio: Tensor, lengths: Tensor, first: int) -> Tensor:
        if self.basis is None:
            audio = functional.pad(audio, (0, max(self.frame_size - audio.shape[1], 0)))
        audio = audio * length_mask(lengths, audio.shape[1])
        if self.config.normalize_peak:
            audio = audio / (audio.abs().amax(1, keepdim=True) + 1e-9)
        audio = audio - self.config.preemphasis * functional.pad(audio[:, :-1], (1, 0))
        if self.basis is None:
            frames = audio.unfold(1, self.frame_size, self.hop)
        else:
            count = (audio.shape[1] - self.frame_size) // self.hop + 1
            frames = self._gathered_frames(audio, lengths, count, 0, repeat=True)
        decibels = self._decibels(frames, lengths, 80)
        if self.config.spectrum == "mfcc":
            return decibels @ self.cosines
        return decibels[..., : self.bins]
