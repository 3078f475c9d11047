"""What a text classifier is."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from elocute.classification.classes import Prediction, predictions
from elocute.config.components import TEXT_CLASSIFIERS
from elocute.config.section import Component
from elocute.data.loader.sampler import plain_batches
from elocute.importers.source import Source
from elocute.runtime.errors import ElocuteError
from elocute.runtime.shard import WHOLE, Shard
from elocute.task.config import DropoutModelConfig
from elocute.task.graph import SCORES, Function, Graph, MediaPipeModel
from elocute.task.training import Context
from elocute.text.classification.problem import Problem
from elocute.text.config import VocabularyConfig
from elocute.text.data.rows import Packed, Row, pack, plain_row
from elocute.text.graphs import ROW_INPUTS, sample_rows
from elocute.text.language import listed

Text = str | tuple[str, str]


class TextClassifierConfig(DropoutModelConfig, Component):
    registry = TEXT_CLASSIFIERS

    kind: str = "words"
    """Averaged word embeddings, or a BERT. `model.init` implies its kind."""

    def write_vocabulary(
        self, config: VocabularyConfig, context: Context, source: Source | None, texts: list[str]
    ) -> None:
        raise NotImplementedError

    def build(
        self, folder: Path, labels: list[str], lowercase: bool, max_length: int
    ) -> "TextClassifier":
        """`folder` holds the vocabulary."""
        raise NotImplementedError

    def suitable_learning_rate(self) -> float:
        raise NotImplementedError


class TextClassifier(nn.Module):
    """Gives a text, or a pair of texts, one of its `labels`, several of them, or a score."""

    labels: list[str]
    """The classes, in the order of the logits."""
    vocabulary: Any  # its `row` makes token ids of a text
    classifier: nn.Linear
    max_length: int
    problem = Problem()
    expects_unknown_words = False

    @property
    def device(self) -> torch.device:
        """Where the weights are."""
        return next(self.parameters()).device

    def logits(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        """Padded rows [B, L] -> logits [B, classes]."""
        raise NotImplementedError

    def packed_logits(self, packed: Packed) -> Tensor:
        raise NotImplementedError

    def pair_row(self, first: str, second: str) -> Row:
        return self.row_of(f"{first} {second}")

    def row_of(self, given: Text) -> Row:
        if isinstance(given, str):
            return plain_row("", self.vocabulary.row(given, self.max_length))
        return self.pair_row(*given)

    def graph(self) -> Graph:
        function = Function(self, lambda model, *x: model.problem.scores(model.logits(*x)))
        sample = functools.partial(sample_rows, self)
        return Graph("model", function, ROW_INPUTS, SCORES, sample, feed=self.feed)

    def feed(self, given: Text) -> dict[str, Tensor]:
        # A graph's inputs for one example, by name.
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
            yield indices, self.packed_logits(pack(rows).to(self.device))

    def classify(self, texts: Iterable[str | tuple[str, str]]) -> list[Prediction]:
        """Each text's `label`, and the `scores` of all the classes. A pair is a tuple."""
        texts = listed(texts)
        if self.problem.pairs in {isinstance(text, str) for text in texts}:
            wanted = "pairs of texts" if self.problem.pairs else "single texts"
            raise ElocuteError(f"the model was trained on {wanted}; give it those")
        batches = (self.problem.scores(logits.float()) for _, logits in self.text_logits(texts))
        return [x for scores in batches for x in predictions(scores, self.labels)]
