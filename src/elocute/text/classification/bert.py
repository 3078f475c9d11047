"""A BERT with a linear layer on its pooled output."""

import functools
from pathlib import Path

from torch import Tensor, nn

from elocute.config.section import nested
from elocute.importers.source import Source
from elocute.nn.layers import Dropout
from elocute.task.graph import SCORES, Function, Graph, MediaPipeModel
from elocute.task.training import Context
from elocute.text.bert_config import BertConfig
from elocute.text.classification.base import TextClassifier, TextClassifierConfig
from elocute.text.classification.mediapipe import bert_for_mediapipe
from elocute.text.config import VocabularyConfig
from elocute.text.data.pretrained import saved_vocabulary
from elocute.text.data.rows import Packed, Row
from elocute.text.data.wordpiece import Vocabulary
from elocute.text.graphs import PAIR_INPUTS, sample_pairs
from elocute.text.language import BertOutput, LanguageModel, Port
from elocute.text.vocabulary import write_vocabulary

_PROBLEM_TYPES = {
    "single_label": "single_label_classification",
    "multi_label": "multi_label_classification",
    "score": "regression",
}


class BertClassifierConfig(TextClassifierConfig):
    bert: BertConfig = nested()

    def write_vocabulary(
        self, config: VocabularyConfig, context: Context, source: Source | None, texts: list[str]
    ) -> None:
        write_vocabulary(config, context, source, texts)

    def build(
        self, folder: Path, labels: list[str], lowercase: bool, max_length: int
    ) -> TextClassifier:
        vocabulary = saved_vocabulary(folder, lowercase)
        return BertClassifier(self, vocabulary, labels, max_length)

    def suitable_learning_rate(self) -> float:
        return self.bert.fine_tuning_rate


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

    def logits(
        self, input_ids: Tensor, attention_mask: Tensor, token_type_ids: Tensor | None = None
    ) -> Tensor:
        return self.classifier(self(input_ids, token_type_ids, attention_mask).pooled_output)

    def packed_logits(self, packed: Packed) -> Tensor:
        first = self.wanted_outputs(packed)[len(packed.targets) :]
        return self.classifier(self.dropout(self.bert.pool(first)))

    def pair_row(self, first: str, second: str) -> Row:
        return self.vocabulary.pair_row(first, second, self.max_length)

    def pair_scores(self, ids: Tensor, types: Tensor, mask: Tensor) -> Tensor:
        return self.problem.scores(self.logits(ids, mask, types))

    def graph(self) -> Graph:
        pairs = self.problem.pairs
        if not (self.problem.kind != "single_label" if pairs is None else pairs):
            return super().graph()
        function = Function(self, BertClassifier.pair_scores)
        sample = functools.partial(sample_pairs, self)
        return Graph("model", function, PAIR_INPUTS, SCORES, sample, feed=self.feed)

    def for_mediapipe(self) -> MediaPipeModel:
        return bert_for_mediapipe(self)

    def port(self) -> Port:
        problem, layer = self.problem, self.classifier
        scaled = problem.scores if problem.kind == "score" else lambda logits: logits
        deviations = layer.weight.new_tensor(problem.deviations)[:, None]
        head = {
            "classifier.weight": layer.weight * deviations,
            "classifier.bias": scaled(layer.bias),
        }

        def logits(output: BertOutput) -> Tensor:
            return scaled(layer(output.pooled_output))

        config = {"problem_type": _PROBLEM_TYPES[problem.kind]}
        return Port("ForSequenceClassification", head, logits, config)
