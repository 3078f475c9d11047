"""Qwen3-ASR's features, which are Whisper's with no padding."""

from pathlib import Path
from typing import Annotated, Literal

from pydantic import Field
from torch import Tensor

from elocute.speech.filterbank import Filterbank, FilterbankConfig
from elocute.speech.models.whisper.features import WhisperFilterbank

LEAST_SAMPLES = 8000


class Qwen3AsrFeaturesConfig(FilterbankConfig):
    sample_rate: Literal[16_000] = 16_000
    """Qwen3-ASR has no other."""
    mel_bins: Annotated[int, Field(ge=7, le=256)] = 128
    """Bins of the filterbank."""

    def build(self, folder: Path, dropout: float) -> Filterbank:
        return Qwen3AsrFilterbank(self)


class Qwen3AsrFilterbank(WhisperFilterbank):
    """Silence follows only an utterance of under half a second."""

    def __init__(self, config: FilterbankConfig) -> None:
        super().__init__(config)
        self.tail = LEAST_SAMPLES

    def _with_tail(self, sample_counts: Tensor) -> Tensor:
        return sample_counts.clamp_min(LEAST_SAMPLES)
