"""Samples -> features -> encoder frames: the start of every model that listens."""

from pathlib import Path
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from elocute.config.task import TaskConfig
from elocute.data.augment import spec_augment_mask
from elocute.data.batching import SpeechBatch
from elocute.data.feature_cache import write_features
from elocute.data.features import FILTERBANKS, Filterbank, Frontend
from elocute.files import read_json_object
from elocute.models.conformer import ConformerEncoder
from elocute.models.encoder import Encoder
from elocute.models.lstm import LSTMEncoder
from elocute.models.tfasr_conformer import TfasrEncoder
from elocute.models.wav2vec2 import WAV2VEC2_FILE, Wav2Vec2Frontend


def saved_frontend(config: TaskConfig, folder: Path) -> Frontend | None:
    """The one that a config alone does not describe."""
    if config.features.kind != "wav2vec2":
        return None
    settings = read_json_object(folder / WAV2VEC2_FILE)
    return Wav2Vec2Frontend(config.features, settings, bool(config.model.dropout))


def _encoder(config: TaskConfig, bins: int) -> Encoder:
    own = config.model.encoder
    dropout = config.model.rate(own.dropout)
    if own.kind == "lstm":
        return LSTMEncoder(own, bins, dropout, config.model.lstm_init)
    if own.kind == "tfasr":
        return TfasrEncoder(own, bins, dropout)
    return ConformerEncoder(own, bins, dropout, config.features.kind == "wav2vec2")


class SpeechModel(nn.Module):
    def __init__(self, config: TaskConfig, frontend: Frontend | None = None) -> None:
        super().__init__()
        self.config = config
        features = config.features
        self.frontend = frontend or FILTERBANKS[features.kind](features)
        # In a tuple, which does not follow the model to another device.
        stays = features.on_cpu and not frontend
        self._cpu_frontend = (FILTERBANKS[features.kind](features),) if stays else ()
        self.encoder = _encoder(config, self.frontend.bins)

    @property
    def sample_rate(self) -> int:
        return self.frontend.sample_rate

    @property
    def frame_seconds(self) -> float:
        return self.encoder.stride * self.frontend.hop / self.sample_rate

    @property
    def device(self) -> torch.device:
        return self.encoder.normalizer.mean.device

    def use_plain_operations(self) -> None:
        """For export. The frontend must be a filterbank."""
        self._cpu_frontend = ()
        cast(Filterbank, self.frontend).use_plain_operations()

    def encoded_lengths(self, sample_counts: Tensor) -> Tensor:
        return self.encoder.output_lengths(self.frontend.frame_counts(sample_counts))

    def features(self, audio: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        audio = audio if audio.shape[1] else audio.new_zeros(len(audio), 1)
        if self._cpu_frontend:
            features, frames = self._cpu_frontend[0](audio.cpu(), lengths.cpu())
            return features.to(self.device), frames.to(self.device)
        return self.frontend(*(x.to(self.device, non_blocking=True) for x in (audio, lengths)))

    def forward(self, audio: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """Samples [B, N] at `sample_rate` -> encoder frames [B, T, width], and their lengths."""
        return self.encoder(*self.features(audio, lengths))

    def batch_features(self, batch: SpeechBatch) -> tuple[Tensor, Tensor]:
        if not any(slot for slot, _ in batch.cached):
            return self.features(batch.audio, batch.audio_lengths)
        # Each alone and in float32, so that a miss and a hit give the same bits.
        rows = []
        for (slot, found), audio, length in zip(
            batch.cached, batch.audio, batch.audio_lengths, strict=True
        ):
            if found is None:
                with torch.autocast(self.device.type, enabled=False):
                    found = self.features(audio[None, :length], length[None])[0][0]
                if slot:
                    write_features(slot, found, int(length))
            rows.append(found.to(self.device, non_blocking=True))
        frames = self.frontend.frame_counts(batch.audio_lengths).to(self.device)
        return pad_sequence(rows, batch_first=True), frames

    def encode(self, batch: SpeechBatch) -> tuple[Tensor, Tensor]:
        """As `forward`, with the batch's cached features and its SpecAugment."""
        features, frames = self.batch_features(batch)
        masked = None
        if batch.mask_draws is not None:
            draws = batch.mask_draws.to(self.device, non_blocking=True)
            masked = spec_augment_mask(features.shape, frames, draws, self.config.augment)
        return self.encoder(features, frames, masked)
