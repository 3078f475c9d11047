"""Three classifiers. Each maps its padded input to logits [B, classes]."""

import torch
from torch import Tensor, nn

from elocute.config.task import TaskConfig
from elocute.data.batching import SpeechBatch
from elocute.data.features import Frontend
from elocute.data.text.rows import Packed
from elocute.data.text.wordpiece import Vocabulary
from elocute.data.text.words import WordVocabulary
from elocute.models.dropout import Dropout
from elocute.models.encoder import length_mask
from elocute.models.language import LanguageModel
from elocute.models.speech import SpeechModel


def _mean(x: Tensor, real: Tensor) -> Tensor:
    weights = real.to(x.dtype)[:, :, None]
    return (x * weights).sum(1) / weights.sum(1).clamp_min(1)


class WordModel(nn.Module):
    def __init__(self, config: TaskConfig, vocabulary: WordVocabulary, classes: int) -> None:
        super().__init__()
        self.config = config
        self.vocabulary = vocabulary
        width = config.classify.embedding_width
        self.max_length = config.data.max_length
        self.words = nn.Embedding(len(vocabulary), width)
        self.hidden = nn.Linear(width, width)
        self.dropout = Dropout(config.model.dropout)
        self.classifier = nn.Linear(width, classes)
        nn.init.uniform_(self.words.weight, -0.05, 0.05)
        for layer in (self.hidden, self.classifier):
            nn.init.xavier_uniform_(layer.weight)
            nn.init.zeros_(layer.bias)

    @property
    def device(self) -> torch.device:
        return self.classifier.weight.device

    def logits(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        mean = _mean(self.words(input_ids), attention_mask)
        return self.classifier(self.dropout(self.hidden(mean).relu()))

    forward = logits

    def packed_logits(self, packed: Packed) -> Tensor:
        ids = packed.ids[packed.to_rows]
        return self.logits(ids, torch.ones_like(ids) if packed.visible is None else packed.visible)


class BertClassifierModel(LanguageModel):
    classifier: nn.Linear

    def __init__(self, config: TaskConfig, vocabulary: Vocabulary, classes: int) -> None:
        super().__init__(config, vocabulary, classes)
        self.dropout = Dropout(config.model.dropout)

    def logits(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        return self.classifier(self(input_ids, None, attention_mask).pooled_output)

    def packed_logits(self, packed: Packed) -> Tensor:
        first = self.wanted_outputs(packed)[len(packed.targets) :]
        return self.classifier(self.dropout(self.bert.pool(first)))


class AudioModel(SpeechModel):
    def __init__(self, config: TaskConfig, classes: int, frontend: Frontend | None) -> None:
        super().__init__(config, frontend)
        self.dropout = Dropout(config.model.dropout)
        self.classifier = nn.Linear(self.encoder.width, classes)

    def _from_frames(self, encoded: Tensor, frames: Tensor) -> Tensor:
        return self.classifier(self.dropout(_mean(encoded, length_mask(frames, encoded.shape[1]))))

    def logits(self, audio: Tensor, lengths: Tensor) -> Tensor:
        return self._from_frames(*self(audio, lengths))

    def batch_logits(self, batch: SpeechBatch) -> Tensor:
        return self._from_frames(*self.encode(batch))
