"""SeamlessM4T's log-mel filterbank."""

from pathlib import Path

import torch
from torch import Tensor
from torch.nn import functional

from elocute.speech.filterbank import Filterbank, FilterbankConfig
from elocute.speech.models.conformer.features import KaldiFilterbank, povey_window

_FULL_SCALE = 2**15
_LEAST_VARIANCE = 1e-7


class SeamlessConfig(FilterbankConfig):
    def build(self, folder: Path, dropout: float) -> Filterbank:
        return SeamlessFilterbank(self)


class SeamlessFilterbank(KaldiFilterbank):
    """Kaldi's, of whole frames only, with each bin normalised over the utterance."""

    can_stream = False
    sherpa_features = "seamless"
    hertz_below_nyquist = 0

    def frame_counts(self, sample_counts: Tensor) -> Tensor:
        return (sample_counts + self.hop - self.frame_size).clamp_min(0) // self.hop

    def _windowed(self, frames: Tensor) -> Tensor:
        """In float32 a quiet bin is off by 1e-4, and by another amount on each kind of CPU."""
        if not frames.is_cpu:
            return super()._windowed(frames)
        return self._emphasised(frames.double(), povey_window(self.frame_size))

    def _features(self, audio: Tensor, lengths: Tensor, first: int) -> Tensor:
        padded = functional.pad(_FULL_SCALE * audio, (0, self.frame_size))
        frames = self._leading_frames(padded, lengths, audio.shape[1] // self.hop + 1)
        levels = self._energies(frames).clamp_min(torch.finfo(torch.float32).eps).log()
        centred, variances = self._centred(levels, lengths)
        return centred / (variances + _LEAST_VARIANCE).sqrt()
