"""The MLPerf RNN-T's log-mel filterbank."""

import math
from pathlib import Path

import torch
from torch import Tensor

from elocute.config.section import Amount
from elocute.speech.filterbank import Filterbank, FramedFilterbankConfig, slaney_filters

_DITHER_PERIOD = 2**16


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

    def frame_counts(self, sample_counts: Tensor) -> Tensor:
        return torch.where(sample_counts > 0, sample_counts // self.hop + 1, 0)

    def _features(self, audio: Tensor, lengths: Tensor, first: int) -> Tensor:
        indices = torch.arange(first, first + audio.shape[1], device=audio.device)
        audio = audio + self.noise[indices % _DITHER_PERIOD]
        audio = audio - self.config.preemphasis * torch.cat([audio[:, :1], audio[:, :-1]], 1)
        frames = self._mirrored_frames(audio, lengths, self.frame_size // 2, repeat=False)
        return self._energies(frames).clamp_min_(1e-20).log_()
