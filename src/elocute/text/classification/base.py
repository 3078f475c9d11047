"""What a text classifier is."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from elocute.classification.classes import Prediction, predictions
from elocute.components import TEXT_CLASSIFIERS
from elocute.config.section import Component
from elocute.data.sampler import plain_batches
from elocute.data.text.rows import Packed, pack, plain_row
from elocute.importers.source import Source
from elocute.shard import WHOLE, Shard
from elocute.task.config import DropoutModelConfig
from elocute.task.graph import BATCH_AXIS, Function, Graph
from elocute.task.training import Context
from elocute.text.config import VocabularyConfig
from elocute.text.graphs import ROW_AXES, sample_rows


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
    """Gives each text one of its `labels`."""

    labels: list[str]
    """The classes, in the order of the logits."""
    vocabulary: Any  # its `row` makes token ids of a text
    max_length: int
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

    @torch.no_grad()
    def text_logits(
        self, texts: Sequence[str], batch_size: int | None = None, shard: Shard = WHOLE
    ) -> Iterator[tuple[np.ndarray, Tensor]]:
        for indices in shard.of(plain_batches(len(texts), batch_size)):
            rows = [plain_row("", self.vocabulary.row(texts[i], self.max_length)) for i in indices]
            yield indices, self.packed_logits(pack(rows).to(self.device))

    def classify(self, texts: Iterable[str]) -> list[Prediction]:
        """Each text's `label`, and the `scores` of all the classes."""
        if isinstance(texts, str):
            raise TypeError("give a list of texts, as [text]")
        batches = self.text_logits(list(texts))
        return [x for _, logits in batches for x in predictions(logits, self.labels)]


def classifier_graph(model: TextClassifier) -> Graph:
    return Graph(
        "model",
        Function(model, lambda model, *inputs: model.logits(*inputs).softmax(1)),
        dict.fromkeys(("input_ids", "attention_mask"), ROW_AXES),
        {"scores": BATCH_AXIS},
        lambda batch, length: sample_rows(model, batch, length),
    )
