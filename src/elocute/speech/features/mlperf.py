"""The MLPerf RNN-T's log-mel filterbank."""

import math
from pathlib import Path

import torch
from torch import Tensor

from elocute.config.section import Amount
from elocute.speech.features.filterbank import Filterbank, FramingConfig

_DITHER_PERIOD = 2**16


class MlperfFeaturesConfig(FramingConfig):
    dither: Amount = 0.0
    """Deviation of the noise that is added."""

    def build(self, folder: Path, dropout: float) -> Filterbank:
        return MlperfFilterbank(self)


def _slaney_filters(bins: int, fft_size: int, rate: int) -> Tensor:
    """Triangles of equal area, on a scale that is linear up to 1 kHz, which is 15 on it."""
    step = math.log(6.4) / 27
    top = 15 + math.log(rate / 2000) / step
    scale = torch.linspace(0, top, bins + 2, dtype=torch.float64)
    edges = torch.where(scale < 15, scale * 1000 / 15, 1000 * torch.exp((scale - 15) * step))
    hertz = torch.fft.rfftfreq(fft_size, 1 / rate, dtype=torch.float64)[:, None]
    rising = (hertz - edges[:-2]) / edges.diff()[:-1]
    falling = (edges[2:] - hertz) / edges.diff()[1:]
    return (rising.minimum(falling).clamp_min(0) * 2 / (edges[2:] - edges[:-2])).float()


class MlperfFilterbank(Filterbank):
    """DALI's: centred frames and Slaney's filters. The dither is the same noise each time."""

    noise: Tensor

    def __init__(self, config: MlperfFeaturesConfig) -> None:
        super().__init__(config, config.window_ms, config.hop_ms, config.fft_size)
        self.config = config
        phases = (torch.arange(self.frame_size, dtype=torch.float64) + 0.5) / self.frame_size
        noise = torch.randn(_DITHER_PERIOD, generator=torch.Generator().manual_seed(0))
        self._hold(
            window=torch.sin(math.pi * phases) ** 2,
            filters=_slaney_filters(self.bins, self.fft_size, self.sample_rate),
            noise=config.dither * noise,
        )

    def frame_counts(self, sample_counts: Tensor) -> Tensor:
        return (sample_counts // self.hop + 1) * (sample_counts > 0)

    def _features(self, audio: Tensor, lengths: Tensor, first: int) -> Tensor:
        places = torch.arange(first, first + audio.shape[1], device=audio.device)
        audio = audio + self.noise[places % _DITHER_PERIOD]
        audio = audio - self.config.preemphasis * torch.cat([audio[:, :1], audio[:, :-1]], 1)
        frames = self._mirrored_frames(audio, lengths, self.frame_size // 2, repeat=False)
        return self._energies(frames).clamp_min_(1e-20).log_()
