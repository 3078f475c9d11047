"""What a text classifier is."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from elocute.classification.classes import Prediction, predictions
from elocute.config.components import TEXT_CLASSIFIERS
from elocute.config.section import Component
from elocute.data.loader.sampler import plain_batches
from elocute.exporters.mediapipe import MediaPipeModel
from elocute.runtime.errors import ElocuteError
from elocute.runtime.shard import WHOLE, Shard
from elocute.task.config import DropoutModelConfig
from elocute.task.graph import SCORES, Function, Graph
from elocute.text.data.labelled import ClassificationProblem
from elocute.text.data.rows import Row, TokenBatch, pack, plain_row
from elocute.text.model import ROW_INPUTS, TextModel, as_list

Text = str | tuple[str, str]


class TextClassifierConfig(DropoutModelConfig, Component):
    registry = TEXT_CLASSIFIERS

    kind: str = "words"
    """Averaged word embeddings, or a BERT. `model.init` implies its kind."""

    def build(self, folder: Path, lowercase: bool, max_length: int) -> "TextClassifier":
        """`folder` holds the vocabulary and the labels."""
        raise NotImplementedError

    def suitable_learning_rate(self) -> float:
        raise NotImplementedError


class TextClassifier(TextModel):
    """Gives a text, or a pair of texts, one of its `labels`, several of them, or a score."""

    labels: list[str]
    """The classes, in the order of the logits."""
    classifier: nn.Linear
    problem = ClassificationProblem()

    def logits(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        """Padded rows [B, L] -> logits [B, classes]."""
        raise NotImplementedError

    def batch_logits(self, batch: TokenBatch) -> Tensor:
        raise NotImplementedError

    def pair_row(self, first: str, second: str) -> Row:
        return self.row_of(f"{first} {second}")

    def row_of(self, given: Text) -> Row:
        if isinstance(given, str):
            return plain_row(self.vocabulary.row(given, self.max_length))
        return self.pair_row(*given)

    def graph(self) -> Graph:
        function = Function(self, lambda model, *x: model.problem.scores(model.logits(*x)))
        return Graph("model", function, ROW_INPUTS, SCORES, self.sample_rows, feed=self.feed)

    def feed(self, given: Text) -> dict[str, Tensor]:
        """A graph's inputs for one example, by name."""
        row = self.row_of(given)
        ids, types = torch.from_numpy(row.ids)[None], torch.from_numpy(row.types)[None]
        return {"input_ids": ids, "token_type_ids": types, "attention_mask": torch.ones_like(ids)}

    def for_mediapipe(self) -> MediaPipeModel:
        raise NotImplementedError

    @torch.no_grad()
    def text_logits(
        self, texts: Sequence[Text], batch_size: int | None = None, shard: Shard = WHOLE
    ) -> Iterator[tuple[np.ndarray, Tensor]]:
        for indices in shard.of(plain_batches(len(texts), batch_size)):
            rows = [self.row_of(texts[index]) for index in indices]
            yield indices, self.batch_logits(pack(rows, self.device))

    def classify(self, texts: Iterable[str | tuple[str, str]]) -> list[Prediction]:
        """Each text's `label`, and the `scores` of all the classes. A pair is a tuple."""
        texts = as_list(texts)
        pairs = self.problem.pairs
        if pairs is not None and any(isinstance(text, str) == pairs for text in texts):
            wanted = "pairs of texts" if pairs else "single texts"
            raise ElocuteError(f"the model was trained on {wanted}; give it those")
        batches = (self.problem.scores(logits.float()) for _, logits in self.text_logits(texts))
        return [x for scores in batches for x in predictions(scores, self.labels)]
