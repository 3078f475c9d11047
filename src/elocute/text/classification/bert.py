"""A BERT with a linear layer on its pooled output."""

from pathlib import Path

import torch
from torch import Tensor, nn

from elocute.classification.classes import saved_labels
from elocute.config.section import nested
from elocute.exporters.mediapipe import MediaPipeModel
from elocute.nn.layers import Dropout
from elocute.runtime.errors import ElocuteError
from elocute.task.graph import SCORES, Function, Graph
from elocute.text.bert.config import BertConfig
from elocute.text.bert.model import BertModel, TransformersHead
from elocute.text.classification.base import TextClassifier, TextClassifierConfig
from elocute.text.data.rows import Row, TokenBatch
from elocute.text.data.wordpiece import Vocabulary, saved_vocabulary
from elocute.text.model import PAIR_INPUTS, ROW_AXES

_PROBLEM_TYPES = {
    "single_label": "single_label_classification",
    "multi_label": "multi_label_classification",
    "score": "regression",
}
_MEDIAPIPE_INPUTS = {"input_ids": "ids", "token_type_ids": "segment_ids", "attention_mask": "mask"}
_CASING_REMARK = (
    "MediaPipe lower-cases only ASCII and strips no accents; do both first for other text."
)


class BertClassifierConfig(TextClassifierConfig):
    bert: BertConfig = nested()

    def build(self, folder: Path, lowercase: bool, max_length: int) -> TextClassifier:
        vocabulary = saved_vocabulary(folder, lowercase)
        return BertClassifier(self, vocabulary, saved_labels(folder), max_length)

    def suitable_learning_rate(self) -> float:
        return self.bert.fine_tuning_rate


class BertClassifier(BertModel, TextClassifier):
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

    def batch_logits(self, batch: TokenBatch) -> Tensor:
        first = self.selected_outputs(batch)[len(batch.targets) :]
        return self.classifier(self.dropout(self.bert.pool(first)))

    def pair_row(self, first: str, second: str) -> Row:
        return self.vocabulary.pair_row(first, second, self.max_length)

    def pair_scores(self, ids: Tensor, types: Tensor, mask: Tensor) -> Tensor:
        return self.problem.scores(self.logits(ids, mask, types))

    def graph(self) -> Graph:
        takes_pairs = self.problem.pairs
        if takes_pairs is None:  # a converted checkpoint, which may be a ranker
            takes_pairs = self.problem.kind != "single_label"
        if not takes_pairs:
            return super().graph()
        function = Function(self, BertClassifier.pair_scores)
        return Graph("model", function, PAIR_INPUTS, SCORES, self.sample_pairs, feed=self.feed)

    def for_mediapipe(self) -> MediaPipeModel:
        vocabulary = self.vocabulary
        if not (vocabulary.is_wordpiece and vocabulary.lowercase):
            raise ElocuteError(
                "MediaPipe lower-cases text and cuts it into WordPieces, so it needs an uncased "
                "BERT, DistilBERT or MobileBERT; use --format litert"
            )
        pieces = {id_: piece for piece, id_ in vocabulary.tokenizer.get_vocab().items()}
        pieces[vocabulary.unknown] = "[UNK]"
        pieces[vocabulary.start] = "[CLS]"
        pieces[vocabulary.separator] = "[SEP]"
        lines = (pieces.get(id_, f"[absent{id_}]") for id_ in range(len(vocabulary)))
        tokens = "".join(f"{line}\n" for line in lines).encode()

        def sample(batch: int, length: int) -> tuple[Tensor, ...]:
            ids, mask = self.sample_rows(batch, length)
            return ids, torch.zeros_like(ids), mask

        def feed(text: str) -> dict[str, Tensor]:
            return {_MEDIAPIPE_INPUTS[name]: x for name, x in self.feed(text).items()}

        function = Function(self, BertClassifier.pair_scores)
        inputs = dict.fromkeys(_MEDIAPIPE_INPUTS.values(), ROW_AXES)
        graph = Graph("model", function, inputs, SCORES, sample, feed=feed)
        return MediaPipeModel(graph, self.max_length, self.labels, tokens, remarks=[_CASING_REMARK])

    def transformers_head(self) -> TransformersHead:
        """A model of scores has their scale folded into its layer."""
        problem, layer = self.problem, self.classifier

        def scale(logits: Tensor) -> Tensor:
            return problem.scores(logits) if problem.kind == "score" else logits

        deviations = layer.weight.new_tensor(problem.deviations)[:, None]
        return TransformersHead(
            "ForSequenceClassification",
            {"classifier.weight": layer.weight * deviations, "classifier.bias": scale(layer.bias)},
            lambda output: scale(layer(output.pooled_output)),
            {"problem_type": _PROBLEM_TYPES[problem.kind]},
        )
