"""A model of the wav2vec2 family in the place of a filterbank: all of it, or its convolutions."""

from pathlib import Path
from typing import Annotated, Any, NoReturn, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from elocute.config.marks import FIXED
from elocute.io.json_files import read_json_object
from elocute.nn.layers import is_traced
from elocute.runtime.errors import ElocuteError, gist, import_extra
from elocute.speech.frontend import FeaturesConfig, Frontend
from elocute.task.graph import Function, Graph

WAV2VEC2_FILE = "wav2vec2.json"
FAMILY = ("wav2vec2", "hubert", "wavlm")  # XLS-R and MMS are of the first type
Settings = dict[str, Any]  # its config.json, with the preprocessor's `do_normalize`
_EPSILON = 1e-7
# Its own masking draws from numpy's global generator, which would spoil resuming.
_NO_MASKING = {"mask_time_prob": 0.0, "mask_feature_prob": 0.0, "layerdrop": 0.0}


def family_config(settings: Settings) -> Any:
    """Only the keys of the architecture are taken, since others can name code to be fetched."""
    transformers = import_extra("transformers", "hub", "A wav2vec2 model")
    model_type = settings.get("model_type", FAMILY[0])
    if model_type not in FAMILY:
        raise ValueError(f"its type is {model_type}")
    kind = type(transformers.AutoConfig.for_model(model_type))
    known = kind().to_dict().keys() - transformers.PretrainedConfig().to_dict().keys()
    return kind(**{key: value for key, value in settings.items() if key in known})


def family_model(settings: Settings, **changes: Any) -> Any:
    transformers = import_extra("transformers", "hub", "A wav2vec2 model")
    try:
        return transformers.AutoModel.from_config(family_config(settings | _NO_MASKING | changes))
    except Exception as error:  # its checks raise several kinds
        raise ElocuteError(
            f"transformers refuses the wav2vec2 model's config ({gist(error)}); restore it"
        ) from None


class _FamilyConfig(FeaturesConfig):
    files = (WAV2VEC2_FILE,)

    def _settings(self, folder: Path) -> Settings:
        if not (folder / WAV2VEC2_FILE).exists():
            raise ElocuteError(
                f"features.kind={self.kind} needs {folder / WAV2VEC2_FILE}, which a new run gets "
                "from a wav2vec2 model; name one as model.init"
            )
        return read_json_object(folder / WAV2VEC2_FILE)


class Wav2Vec2Config(_FamilyConfig):
    trainable: Annotated[bool, FIXED] = False
    """Train its transformer too."""

    def build(self, folder: Path, dropout: float) -> Frontend:
        return Wav2Vec2Frontend(self, self._settings(folder), bool(dropout))


class ConvolutionsConfig(_FamilyConfig):
    def build(self, folder: Path, dropout: float) -> Frontend:
        return Convolutions(self, self._settings(folder))


class _FamilyFrontend(Frontend):
    is_pretrained = True
    takes_host_lengths = True

    def __init__(self, config: FeaturesConfig, settings: Settings, sizes: Any) -> None:
        super().__init__(config)
        self.settings = settings
        self.hop = 1
        self.frame_size = 1
        for kernel, stride in zip(sizes.conv_kernel, sizes.conv_stride, strict=True):
            self.frame_size += (kernel - 1) * self.hop
            self.hop *= stride

    def frame_counts(self, sample_counts: Tensor) -> Tensor:
        return ((sample_counts - self.frame_size) // self.hop + 1).clamp_min(0)

    def _of_normalized(self, audio: Tensor) -> Tensor:
        raise NotImplementedError

    def _normalized(self, audio: Tensor) -> Tensor:
        audio = audio - audio.mean(1, keepdim=True)
        return audio / (audio.square().mean(1, keepdim=True) + _EPSILON).sqrt()

    def of_whole(self, audio: Tensor) -> Tensor:
        """The features of samples [B, N] that have no padding."""
        if self.settings.get("do_normalize", True):
            audio = self._normalized(audio)
        return self._of_normalized(audio)

    def forward(self, audio: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """One utterance at a time: its first layer normalises over time, padding included."""
        features = []
        for row, length in zip(audio, lengths.tolist(), strict=True):
            samples = functional.pad(row[:length], (0, max(self.frame_size - length, 0)))
            features.append(self.of_whole(samples[None])[0])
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
            Function(self, lambda frontend, audio: frontend.of_whole(audio)),
            {"audio": {1: "samples"}},
            {"x": {1: "frames"}},
            lambda _, length: self.sample_audio(1, length)[:1],
        )


class Wav2Vec2Frontend(_FamilyFrontend):
    def __init__(self, config: Wav2Vec2Config, settings: Settings, dropout: bool) -> None:
        model = family_model(settings).requires_grad_(config.trainable)
        super().__init__(config, settings, model.config)
        self.model = model
        self.model.feature_extractor._freeze_parameters()
        self._drops_out = config.trainable and dropout
        self.bins = model.config.hidden_size
        self.train()

    def train(self, mode: bool = True) -> Self:
        return super().train(mode and self._drops_out)

    def _of_normalized(self, audio: Tensor) -> Tensor:
        return self.model(audio).last_hidden_state


class Convolutions(_FamilyFrontend):
    """They stay frozen, as in the papers. The encoder `wav2vec2` is the rest of the model."""

    sherpa_features = "samples"  # the graph holds the convolutions

    def __init__(self, config: ConvolutionsConfig, settings: Settings) -> None:
        model = family_model(settings, num_hidden_layers=0)
        super().__init__(config, settings, model.config)
        self.convolutions = model.feature_extractor
        self.convolutions._freeze_parameters()
        self.bins = model.config.conv_dim[-1]

    def _normalized(self, audio: Tensor) -> Tensor:
        if not audio.is_cpu or is_traced():
            return super()._normalized(audio)
        # By numpy's sums, as in transformers: a sample's last bit can move a logit by 1e-3.
        x = audio.detach().numpy()
        deviation = np.sqrt(x.var(1, keepdims=True) + _EPSILON)
        return torch.from_numpy((x - x.mean(1, keepdims=True)) / deviation)

    def _of_normalized(self, audio: Tensor) -> Tensor:
        return self.convolutions(audio).transpose(1, 2)
