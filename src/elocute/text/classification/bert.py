"""A BERT with a linear layer on its pooled output."""

from pathlib import Path

from torch import Tensor, nn

from elocute.config.section import nested
from elocute.data.text.rows import Packed
from elocute.data.text.wordpiece import VOCABULARY_FILE, Vocabulary, read_vocabulary
from elocute.importers.source import Source
from elocute.layers import Dropout
from elocute.task.training import Context
from elocute.text.bert import BertConfig
from elocute.text.classification.base import TextClassifier, TextClassifierConfig
from elocute.text.config import VocabularyConfig
from elocute.text.language import LanguageModel
from elocute.text.vocabulary import write_vocabulary


class BertClassifierConfig(TextClassifierConfig):
    bert: BertConfig = nested()

    def write_vocabulary(
        self, config: VocabularyConfig, context: Context, source: Source | None, texts: list[str]
    ) -> None:
        write_vocabulary(config, context, source, texts)

    def build(
        self, folder: Path, labels: list[str], lowercase: bool, max_length: int
    ) -> TextClassifier:
        vocabulary = read_vocabulary(folder / VOCABULARY_FILE, lowercase)
        return BertClassifier(self, vocabulary, labels, max_length)

    def suitable_learning_rate(self) -> float:
        """The wider a pretrained encoder is, the lower."""
        return 0.0128 / self.bert.width


class BertClassifier(LanguageModel, TextClassifier):
    def __init__(
        self,
        config: BertClassifierConfig,
        vocabulary: Vocabulary,
        labels: list[str],
        max_length: int,
    ) -> None:
        super().__init__(config.bert, vocabulary, max_length, config.dropout)
        self.labels = labels
        self.classifier = nn.Linear(config.bert.width, len(labels))
        self.dropout = Dropout(config.dropout)
        self.initialize_heads()

    def logits(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        return self.classifier(self(input_ids, None, attention_mask).pooled_output)

    def packed_logits(self, packed: Packed) -> Tensor:
        first = self.wanted_outputs(packed)[len(packed.targets) :]
        return self.classifier(self.dropout(self.bert.pool(first)))
