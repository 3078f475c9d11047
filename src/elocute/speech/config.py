"""The config that all speech tasks have in common."""

from pathlib import Path
from typing import Any

from elocute.config.keys import settings_of
from elocute.config.section import nested
from elocute.data.config import AudioDataConfig, AugmentConfig
from elocute.layers import dropout_rate
from elocute.speech.encoders.base import Encoder, EncoderConfig
from elocute.speech.features.base import FeaturesConfig, Frontend
from elocute.task.config import DropoutModelConfig, ExtensibleTaskConfig


class SpeechModelConfig(DropoutModelConfig):
    encoder: EncoderConfig = nested()


class SpeechTaskConfig(ExtensibleTaskConfig):
    data: AudioDataConfig = nested()
    model: SpeechModelConfig = nested()
    features: FeaturesConfig = nested()
    augment: AugmentConfig = nested()

    def build_encoder(self, folder: Path) -> tuple[Frontend, Encoder]:
        frontend = self.features.build(folder, self.model.dropout)
        dropout = dropout_rate(self.model.dropout, self.model.encoder.dropout)
        return frontend, self.model.encoder.build(frontend, dropout)

    def meaning_of(self, model: Any, part: str) -> dict[str, Any]:
        if part not in ("encoder", "frontend"):
            return {}
        return {
            "settings for it": settings_of(self.model.encoder),
            "features": settings_of(self.features),
        }

    def write_companions(self, model: Any, folder: Path) -> dict[str, Any]:
        return {"sample_rate": model.sample_rate, "trim_silence": self.features.trim_silence}
