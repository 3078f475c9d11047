"""The config that all speech tasks have in common."""

from pathlib import Path
from typing import Annotated, Any

from elocute.config.keys import settings_of
from elocute.config.marks import START
from elocute.config.section import nested
from elocute.data.config import AudioDataConfig, AugmentConfig
from elocute.importers.source import Source
from elocute.nn.layers import dropout_rate
from elocute.speech.encoder import Encoder, EncoderConfig
from elocute.speech.frontend import FeaturesConfig, Frontend
from elocute.task.config import DropoutModelConfig, ExtensibleTaskConfig


class SpeechModelConfig(DropoutModelConfig):
    encoder: EncoderConfig = nested()


class SpeechTaskConfig(ExtensibleTaskConfig):
    data: AudioDataConfig = nested()
    model: SpeechModelConfig = nested()
    features: FeaturesConfig = nested()
    augment: AugmentConfig = nested()
    finetune: Annotated[bool, START] = False
    """Choose the rate, batch, freezing and augmentation to suit `model.init` and the data, and
    score that model first. Any recipe does so for a pretrained encoder."""

    def chooses_settings(self, has_source: bool) -> bool:
        return self.finetune or (has_source and self.model.encoder.is_pretrained)

    @property
    def infers_in_half_precision(self) -> bool:
        return self.model.encoder.is_pretrained

    @property
    def suits_int8(self) -> bool:
        return self.model.encoder.suits_int8

    def form_of(self, source: Source) -> Source:
        is_asked_for = source.settings.get("model.encoder.kind") == self.model.encoder.kind
        return source if self.finetune or is_asked_for else source.as_front_end or source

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
