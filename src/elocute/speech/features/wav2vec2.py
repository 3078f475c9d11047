"""A pretrained wav2vec2 encoder, in the place of a filterbank."""

from pathlib import Path
from typing import Annotated, Any, NoReturn, Self

from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from elocute.config.marks import FIXED
from elocute.errors import ElocuteError, gist, import_extra
from elocute.files import read_json_object
from elocute.speech.features.base import FeaturesConfig, Frontend
from elocute.task.graph import Function, Graph

WAV2VEC2_FILE = "wav2vec2.json"


class Wav2Vec2Config(FeaturesConfig):
    files = (WAV2VEC2_FILE,)

    trainable: Annotated[bool, FIXED] = False
    """Train its transformer too."""

    def build(self, folder: Path, dropout: float) -> Frontend:
        if not (folder / WAV2VEC2_FILE).exists():
            raise ElocuteError(
                f"features.kind=wav2vec2 needs {folder / WAV2VEC2_FILE}, which a new run gets from "
                "a wav2vec2 model; name one as model.init"
            )
        return Wav2Vec2Frontend(self, read_json_object(folder / WAV2VEC2_FILE), bool(dropout))


class Wav2Vec2Frontend(Frontend):
    is_pretrained = True

    def __init__(self, config: Wav2Vec2Config, settings: dict[str, Any], dropout: bool) -> None:
        """`settings` is its `config.json`, with the preprocessor's `do_normalize`."""
        super().__init__(config)
        transformers = import_extra("transformers", "hub", "a wav2vec2 encoder")
        # Its own masking draws from numpy's global generator, which would spoil resuming.
        fixed = {"mask_time_prob": 0.0, "mask_feature_prob": 0.0, "layerdrop": 0.0}
        try:
            theirs = transformers.Wav2Vec2Config(**settings | fixed)
            self.model = transformers.Wav2Vec2Model(theirs).requires_grad_(config.trainable)
        except Exception as error:  # its checks raise several kinds
            raise ElocuteError(
                f"transformers refuses the wav2vec2 model's config ({gist(error)}); restore it"
            ) from None
        self.model.feature_extractor._freeze_parameters()
        self._drops_out = config.trainable and dropout
        self._normalizes = settings.get("do_normalize", True)
        self.bins = theirs.hidden_size
        self.hop = 1
        self.frame_size = 1
        for kernel, stride in zip(theirs.conv_kernel, theirs.conv_stride, strict=True):
            self.frame_size += (kernel - 1) * self.hop
            self.hop *= stride
        self.train()

    def train(self, mode: bool = True) -> Self:
        return super().train(mode and self._drops_out)

    def frame_counts(self, sample_counts: Tensor) -> Tensor:
        return ((sample_counts - self.frame_size) // self.hop + 1).clamp_min(0)

    def _encode_whole(self, audio: Tensor) -> Tensor:
        if self._normalizes:
            audio = audio - audio.mean(1, keepdim=True)
            audio = audio / (audio.square().mean(1, keepdim=True) + 1e-7).sqrt()
        return self.model(audio).last_hidden_state

    def forward(self, audio: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """One utterance at a time: its first layer normalises over time, padding included."""
        features = []
        for row, length in zip(audio, lengths.tolist(), strict=True):
            samples = functional.pad(row[:length], (0, max(self.frame_size - length, 0)))
            features.append(self._encode_whole(samples[None])[0])
        padded = pad_sequence(features, batch_first=True)
        return padded.float(), self.frame_counts(lengths)

    def for_export(self) -> NoReturn:
        raise ElocuteError(
            "wav2vec2 normalises over a whole clip, which a padded input cannot give"
        )

    def graph(self) -> Graph:
        """Takes one utterance, without padding."""
        return Graph(
            "features",
            Function(self, lambda frontend, audio: frontend._encode_whole(audio)),
            {"audio": {1: "samples"}},
            {"x": {1: "frames"}},
            lambda _, length: self.sample_audio(1, length)[:1],
        )
