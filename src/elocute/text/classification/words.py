"""A classifier of averaged word embeddings, which needs no download."""

from pathlib import Path

import torch
from torch import Tensor, nn

from elocute.classification.classes import saved_labels
from elocute.config.section import Size
from elocute.data.words import has_unspaced
from elocute.exporters.mediapipe import MediaPipeModel
from elocute.nn.layers import Dropout, masked_mean
from elocute.runtime.errors import ElocuteError
from elocute.task.graph import SCORES, Function, Graph
from elocute.text.classification.base import TextClassifier, TextClassifierConfig
from elocute.text.data.rows import TokenBatch
from elocute.text.data.vocabulary import VOCABULARY_FILE, read_keeps_marks, read_tokens
from elocute.text.data.words import WordVocabulary
from elocute.text.model import ROW_AXES

# For MediaPipe: what lies between words, in RE2's syntax. Its own \w is ASCII alone.
_GAPS = r"[^\p{L}\p{M}\p{N}_']+"
_GAPS_WITH_MARKS = r"[^\p{L}\p{N}_']+"


class WordModelConfig(TextClassifierConfig):
    embedding_width: Size = 16
    """Width of the embedding and the hidden layer."""

    def build(self, folder: Path, lowercase: bool, max_length: int) -> TextClassifier:
        path = folder / VOCABULARY_FILE
        vocabulary = WordVocabulary(read_tokens(path), lowercase, read_keeps_marks(path))
        return WordClassifier(self, vocabulary, saved_labels(folder), max_length)

    def suitable_learning_rate(self) -> float:
        return 1e-3


class WordClassifier(TextClassifier):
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

    def batch_logits(self, batch: TokenBatch) -> Tensor:
        ids, mask = batch.layout.to_rows(batch.ids), batch.layout.mask
        return self.logits(ids, torch.ones_like(ids) if mask is None else mask)

    def for_mediapipe(self) -> MediaPipeModel:
        vocabulary = self.vocabulary
        unspaced = sum(map(has_unspaced, vocabulary.tokens))
        if vocabulary.keeps_marks and 2 * unspaced > len(vocabulary):
            raise ElocuteError(
                "MediaPipe finds words only by the gaps between them; fine-tune a BERT"
            )
        ids = {token: id_ for id_, token in enumerate(vocabulary.tokens)}
        if vocabulary.lowercase:  # MediaPipe does not, so each word is listed as it may be written
            forms = (str.upper, str.title, str.capitalize)
            ids = {form(token): id_ for form in forms for token, id_ in ids.items()} | ids
        tokens = "".join(f"{token} {id_}\n" for token, id_ in ids.items()).encode()

        def scores(model: WordClassifier, ids: Tensor) -> Tensor:
            return model.problem.scores(model.logits(ids, ids != vocabulary.pad))

        def sample(batch: int, length: int) -> tuple[Tensor, ...]:
            return self.sample_rows(batch, length)[:1]

        inputs = {"input_ids": ROW_AXES}
        graph = Graph("model", Function(self, scores), inputs, SCORES, sample, feed=self.feed)
        delimiter = _GAPS if vocabulary.keeps_marks else _GAPS_WITH_MARKS
        return MediaPipeModel(graph, self.max_length, self.labels, tokens, delimiter)
