"""A classifier of averaged word embeddings, which needs no download."""

from pathlib import Path

import torch
from torch import Tensor, nn

from elocute.config.section import Size
from elocute.importers.source import Source
from elocute.nn.layers import Dropout, masked_mean
from elocute.runtime.errors import ElocuteError
from elocute.task.graph import MediaPipeModel
from elocute.task.training import Context
from elocute.text.classification.base import TextClassifier, TextClassifierConfig
from elocute.text.classification.mediapipe import words_for_mediapipe
from elocute.text.config import VocabularyConfig
from elocute.text.data.rows import Packed
from elocute.text.data.rules import keeps_marks
from elocute.text.data.wordpiece import VOCABULARY_FILE, read_tokens
from elocute.text.data.words import WordVocabulary
from elocute.text.vocabulary import save_vocabulary, write_vocabulary


class WordModelConfig(TextClassifierConfig):
    embedding_width: Size = 16
    """Width of the embedding and the hidden layer."""

    def write_vocabulary(
        self, config: VocabularyConfig, context: Context, source: Source | None, texts: list[str]
    ) -> None:
        if config.path:
            raise ElocuteError("tokenizer.path is for a BERT; the word model counts its own words")
        if source:
            write_vocabulary(config, context, source, texts)
        else:
            counted = WordVocabulary.of_commonest(texts, config.vocab_size, config.lowercase)
            save_vocabulary(context.folder, counted.to_bytes(), counted.keeps_marks)

    def build(
        self, folder: Path, labels: list[str], lowercase: bool, max_length: int
    ) -> TextClassifier:
        path = folder / VOCABULARY_FILE
        vocabulary = WordVocabulary(read_tokens(path), lowercase, keeps_marks(path))
        return WordClassifier(self, vocabulary, labels, max_length)

    def suitable_learning_rate(self) -> float:
        return 1e-3


class WordClassifier(TextClassifier):
    expects_unknown_words = True  # it leaves rare words out on purpose

    def __init__(
        self,
        config: WordModelConfig,
        vocabulary: WordVocabulary,
        labels: list[str],
        max_length: int,
    ) -> None:
        super().__init__()
        self.vocabulary = vocabulary
        self.labels = labels
        self.max_length = max_length
        width = config.embedding_width
        self.words = nn.Embedding(len(vocabulary), width)
        self.hidden = nn.Linear(width, width)
        self.dropout = Dropout(config.dropout)
        self.classifier = nn.Linear(width, len(labels))
        nn.init.uniform_(self.words.weight, -0.05, 0.05)
        for layer in (self.hidden, self.classifier):
            nn.init.xavier_uniform_(layer.weight)
            nn.init.zeros_(layer.bias)

    def logits(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        mean = masked_mean(self.words(input_ids), attention_mask)
        return self.classifier(self.dropout(self.hidden(mean).relu()))

    forward = logits

    def for_mediapipe(self) -> MediaPipeModel:
        return words_for_mediapipe(self)

    def packed_logits(self, packed: Packed) -> Tensor:
        ids = packed.ids if packed.to_rows is None else packed.ids[packed.to_rows]
        mask = packed.attention_mask
        return self.logits(ids, torch.ones_like(ids) if mask is None else mask)
