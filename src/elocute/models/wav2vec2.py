"""A pretrained wav2vec2 encoder, in the place of a filterbank."""

from typing import Any, Self

from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from elocute.config.data import FeaturesConfig
from elocute.data.features import Frontend
from elocute.errors import ElocuteError, gist, import_extra

WAV2VEC2_FILE = "wav2vec2.json"


class Wav2Vec2Frontend(Frontend):
    def __init__(self, config: FeaturesConfig, settings: dict[str, Any], dropout: bool) -> None:
        """`settings` is its `config.json`, with the preprocessor's `do_normalize`."""
        super().__init__()
        transformers = import_extra("transformers", "hub", "a wav2vec2 encoder")
        # Its own masking draws from numpy's global generator, which would spoil resuming.
        fixed = {"mask_time_prob": 0.0, "mask_feature_prob": 0.0, "layerdrop": 0.0}
        try:
            own = transformers.Wav2Vec2Config(**settings | fixed)
            self.model = transformers.Wav2Vec2Model(own).requires_grad_(config.trainable)
        except Exception as error:  # its checks raise several kinds
            raise ElocuteError(
                f"transformers refuses the wav2vec2 model's config ({gist(error)}); restore it"
            ) from None
        self.model.feature_extractor._freeze_parameters()
        self._drops_out = config.trainable and dropout
        self._normalizes = settings.get("do_normalize", True)
        self.sample_rate = 16_000
        self.bins = own.hidden_size
        self.hop = 1
        self.frame_size = 1
        for kernel, stride in zip(own.conv_kernel, own.conv_stride, strict=True):
            self.frame_size += (kernel - 1) * self.hop
            self.hop *= stride
        self.train()

    def train(self, mode: bool = True) -> Self:
        return super().train(mode and self._drops_out)

    def frame_counts(self, sample_counts: Tensor) -> Tensor:
        return ((sample_counts - self.frame_size) // self.hop + 1).clamp_min(0)

    def encode_whole(self, audio: Tensor) -> Tensor:
        if self._normalizes:
            audio = audio - audio.mean(1, keepdim=True)
            audio = audio / (audio.square().mean(1, keepdim=True) + 1e-7).sqrt()
        return self.model(audio).last_hidden_state

    def forward(self, audio: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """One utterance at a time: its first layer normalises over time, padding included."""
        features = []
        for row, length in zip(audio, lengths.tolist(), strict=True):
            samples = functional.pad(row[:length], (0, max(self.frame_size - length, 0)))
            features.append(self.encode_whole(samples[None])[0])
        padded = pad_sequence(features, batch_first=True)
        return padded.float(), self.frame_counts(lengths)
