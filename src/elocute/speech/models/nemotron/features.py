"""NeMo's log-mel filterbank without its normalisation, so that it can stream."""

from pathlib import Path

from torch import Tensor

from elocute.nn.layers import length_mask
from elocute.speech.filterbank import Filterbank
from elocute.speech.models.parakeet.features import NemoFeaturesConfig, NemoFilterbank


class NemotronFeaturesConfig(NemoFeaturesConfig):
    def build(self, folder: Path, dropout: float) -> Filterbank:
        return NemotronFilterbank(self)


class NemotronFilterbank(NemoFilterbank):
    can_stream = True
    sherpa_features = "nemotron"

    def _features(self, audio: Tensor, lengths: Tensor, first: int) -> Tensor:
        levels = self._log_energies(audio, lengths)
        return levels * length_mask(self.frame_counts(lengths), levels.shape[1])[..., None]
