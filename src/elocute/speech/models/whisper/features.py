"""Whisper's log-mel filterbank."""

import math
from pathlib import Path
from typing import Annotated, Literal

import torch
from torch import Tensor
from torch.nn import functional

from elocute.config.marks import FIXED
from elocute.nn.layers import length_mask
from elocute.speech.filterbank import Filterbank, FilterbankConfig, slaney_filters
from elocute.speech.models.whisper.tokenizer import WINDOW_SECONDS

_TAIL_SECONDS = 0.3
_DECADES = 8  # that are kept below an utterance's loudest value


class WhisperFeaturesConfig(FilterbankConfig):
    sample_rate: Literal[16_000] = 16_000
    """Whisper has no other."""
    padded: Annotated[bool, FIXED] = False
    """Pad all audio to 30 s, which published weights need until they are fine-tuned here."""

    def build(self, folder: Path, dropout: float) -> Filterbank:
        return WhisperFilterbank(self, self.padded)


class WhisperFilterbank(Filterbank):
    """Some silence follows each utterance, since that is how Whisper knows where speech ends."""

    can_stream = False  # the floor depends on the whole utterance
    sherpa_features = "whisper"

    def __init__(self, config: FilterbankConfig, is_padded: bool = False) -> None:
        super().__init__(config, window_ms=25, hop_ms=10, fft_size=400)
        self.is_padded = is_padded
        self._window_samples = WINDOW_SECONDS * self.sample_rate
        self.tail = self._window_samples if is_padded else int(_TAIL_SECONDS * self.sample_rate)
        self._register(
            window=torch.hann_window(self.frame_size, dtype=torch.float64),
            filters=slaney_filters(self.bins, self.fft_size, self.sample_rate),
        )

    def _with_tail(self, sample_counts: Tensor) -> Tensor:
        """The tail never starts another window."""
        windows = ((sample_counts + self._window_samples - 1) // self._window_samples).clamp_min(1)
        return torch.minimum(sample_counts + self.tail, windows * self._window_samples)

    def frame_counts(self, sample_counts: Tensor) -> Tensor:
        return self._with_tail(sample_counts) // self.hop

    def _energies_before_silence(self, frames: Tensor, samples: int) -> Tensor:
        """Most of a padded window is silent, and needs no FFT."""
        if self.basis is not None:  # an export's lengths vary
            return self._energies(frames)
        reach = samples + 2 * self.frame_size  # with the mirrored end
        energies = self._energies(frames[:, : reach // self.hop])
        return functional.pad(energies, (0, 0, 0, frames.shape[1] - energies.shape[1]))

    def _features(self, audio: Tensor, lengths: Tensor, first: int) -> Tensor:
        samples = audio.shape[1]
        audio = functional.pad(audio * length_mask(lengths, samples), (0, self.tail))
        extended = self._with_tail(lengths)
        if self.basis is None:
            audio = audio[:, : int(self._with_tail(torch.tensor(samples)))]
        frames = self._mirrored_frames(audio, extended, self.frame_size // 2, repeat=False)[:, :-1]
        levels = self._energies_before_silence(frames, samples).clamp_min(1e-10).log10()
        is_padding = ~length_mask(self.frame_counts(lengths), levels.shape[1])
        loudest = levels.amax(2).masked_fill(is_padding, -math.inf).amax(1)
        return (levels.maximum(loudest[:, None, None] - _DECADES) + 4) / 4
