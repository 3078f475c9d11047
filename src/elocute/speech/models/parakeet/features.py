"""NeMo's log-mel filterbank."""

from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from elocute.nn.layers import length_mask
from elocute.speech.filterbank import Filterbank, FramedFilterbankConfig, slaney_filters

LEAST_ENERGY = 2**-24
_LEAST_DEVIATION = 1e-5


class NemoFeaturesConfig(FramedFilterbankConfig):
    def build(self, folder: Path, dropout: float) -> Filterbank:
        return NemoFilterbank(self)


class NemoFilterbank(Filterbank):
    """Centred frames, Slaney's filters, and each bin normalised over the utterance. No dither."""

    can_stream = False  # each frame depends on the whole utterance's statistics
    sherpa_features = "nemo"

    def __init__(self, config: NemoFeaturesConfig) -> None:
        super().__init__(config, config.window_ms, config.hop_ms, config.fft_size)
        self.preemphasis = config.preemphasis
        self._register(
            window=torch.hann_window(self.frame_size, periodic=False),
            filters=slaney_filters(self.bins, self.fft_size, self.sample_rate),
        )

    def frame_counts(self, sample_counts: Tensor) -> Tensor:
        return sample_counts // self.hop

    def _windowed(self, frames: Tensor) -> Tensor:
        """In float32 a quiet bin is off by 1e-4, and by another amount on each kind of CPU."""
        return (frames.double() if frames.is_cpu else frames) * self.window

    def _log_energies(self, audio: Tensor, lengths: Tensor) -> Tensor:
        audio = audio - self.preemphasis * functional.pad(audio[:, :-1], (1, 0))
        audio = audio * length_mask(lengths, audio.shape[1])
        before = self.fft_size // 2 - (self.fft_size - self.frame_size) // 2
        padded = functional.pad(audio, (before, self.frame_size))
        frames = self._leading_frames(padded, lengths, audio.shape[1] // self.hop)
        return (self._energies(frames) + LEAST_ENERGY).log()

    def _features(self, audio: Tensor, lengths: Tensor, first: int) -> Tensor:
        centred, variances = self._centred(self._log_energies(audio, lengths), lengths)
        return centred / (variances.sqrt() + _LEAST_DEVIATION)
