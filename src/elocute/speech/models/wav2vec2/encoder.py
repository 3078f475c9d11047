"""The Transformer of wav2vec2 (Baevski et al., 2020), HuBERT, WavLM, XLS-R or MMS."""

import torch
from torch import Tensor, nn

from elocute.nn.layers import Dropout, length_mask
from elocute.runtime.errors import ElocuteError
from elocute.speech.advice import Advice, Situation
from elocute.speech.encoder import Encoder, EncoderConfig
from elocute.speech.frontend import Frontend
from elocute.speech.models.wav2vec2.features import Convolutions, family_model

_PROJECTIONS = ("q_proj", "k_proj", "v_proj", "out_proj")


class Wav2Vec2EncoderConfig(EncoderConfig):
    is_pretrained = True

    def build(self, frontend: Frontend, dropout: float) -> Encoder:
        if not isinstance(frontend, Convolutions):
            raise ElocuteError("model.encoder=wav2vec2 needs such a model as model.init")
        return Wav2Vec2Encoder(self, frontend, dropout)

    def advice(self, situation: Situation) -> Advice:
        advice = Advice()
        advice.add("optim.lr", 1e-4, "suits wav2vec2")
        advice.add("model.dropout", 0.05, "suits wav2vec2")
        frozen = [r"encoder\.transformer\.pos_conv_embed\.", r"encoder\.projection\."]
        advice.add("train.freeze", frozen, "they are costly, and have little to learn")
        return advice


class Wav2Vec2Encoder(Encoder):
    """Its layers are transformers' own. The masks are ours, so that a run resumes exactly."""

    def __init__(self, config: EncoderConfig, frontend: Convolutions, dropout: float) -> None:
        super().__init__(config, frontend)
        rates = {"hidden_dropout": dropout, "activation_dropout": 0.0, "attention_dropout": 0.0}
        model = family_model(frontend.settings, feat_proj_dropout=0.0, **rates)
        self.width = model.config.hidden_size
        self.projection = model.feature_projection
        self.transformer = model.encoder
        self.mask = nn.Embedding(1, self.width)  # stands for a hidden frame
        for name, module in list(self.named_modules()):
            if isinstance(module, nn.Dropout):
                self.set_submodule(name, Dropout(module.p))
            elif model.config.model_type == "wavlm" and name.endswith(_PROJECTIONS):
                vars(module)["is_bypassed"] = True  # its attention reads their weights

    def blocks_to_shard(self) -> list[nn.Module]:
        return list(self.transformer.layers)

    def forward(
        self, features: Tensor, lengths: Tensor, masked: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        features = self.normalizer(features, lengths)
        if masked is None:
            return self.encode(features, lengths), lengths
        is_hidden = masked.all(2, keepdim=True)
        x = self._projected(features.masked_fill(masked & ~is_hidden, 0))
        return self._transformed(torch.where(is_hidden, self.mask.weight, x), lengths), lengths

    def encode(self, normalized: Tensor, lengths: Tensor) -> Tensor:
        return self._transformed(self._projected(normalized), lengths)

    def encode_whole(self, features: Tensor) -> Tensor:
        """For features that have no padding."""
        return self.transformer(self._projected(features))[0]

    def _projected(self, features: Tensor) -> Tensor:
        projected = self.projection(features)
        return projected[0] if isinstance(projected, tuple) else projected

    def _transformed(self, x: Tensor, lengths: Tensor) -> Tensor:
        is_real = length_mask(lengths.clamp_min(1), x.shape[1])
        return self.transformer(x, attention_mask=is_real)[0]
