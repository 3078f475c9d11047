"""The config that all text tasks have in common."""

import functools
from collections.abc import Container
from pathlib import Path
from typing import Annotated, Any, ClassVar

import numpy as np
from pydantic import Field

from elocute.config.marks import COMMON, FIXED, SHAPE, START, unset
from elocute.config.section import Location, Section, Size, nested
from elocute.data.config import DataConfig
from elocute.data.corpus.splitting import expect_some, split_grouped
from elocute.exporters.base import Exporter
from elocute.importers.source import Source
from elocute.runtime.errors import ElocuteError
from elocute.runtime.shard import WHOLE, Shard
from elocute.scoring.evaluation import Evaluation
from elocute.task.config import ExtensibleTaskConfig, Scorer
from elocute.task.graph import Graph
from elocute.text.bert.config import BertModelConfig
from elocute.text.bert.exporter import BertExporter
from elocute.text.data.wordpiece import Vocabulary, saved_vocabulary
from elocute.text.model import TextModel

_RATE_FROM_SCRATCH = 1e-3


class TextDataConfig(DataConfig):
    max_length: Annotated[Size, Field(ge=8), COMMON] = 128
    """The most tokens in a row, special ones included."""


class VocabularyConfig(Section):
    vocab_size: Annotated[Size, Field(ge=4, le=2**22), FIXED, COMMON, unset("path")] = 512
    """An upper limit on the tokens of a new vocabulary. Unless you set it, a BERT's grows to hold
    the alphabet."""
    path: Annotated[Location | None, START] = None
    """A `vocab.txt`, to use as it is."""
    lowercase: Annotated[bool, SHAPE] = True
    """Lower-case the text first. With another program's vocabulary this strips accents too, as
    BERT does."""


class TextTaskConfig(ExtensibleTaskConfig):
    data: TextDataConfig = nested()
    tokenizer: VocabularyConfig = nested()

    def scored_examples(self, model: Any, paths: list[Path]) -> Any:
        """Those at `paths`, or without any, those that training holds out."""
        raise NotImplementedError

    def evaluate(self, model: Any, examples: Any, shard: Shard) -> Evaluation:
        raise NotImplementedError

    def scorer(self, model: TextModel, paths: list[Path]) -> Scorer:
        examples = self.scored_examples(model, self.data.scored_paths(paths))
        return functools.partial(self.evaluate, model, expect_some(examples), WHOLE)

    def meaning_of(self, model: Any, part: str) -> dict[str, Any]:
        settings = getattr(self.model, part, None)
        return {"tokenizer": model.vocabulary.identity(), "settings for it": settings}

    def graphs(self, model: TextModel) -> list[Graph]:
        return [model.graph()]

    def hugging_face_exporter(self) -> Exporter:
        return BertExporter()

    def write_companions(self, model: Any, folder: Path) -> dict[str, Any]:
        lowercase = model.vocabulary.lowercase
        facts = {"task": self.task, "lowercase": lowercase, "max_length": model.max_length}
        return facts | model.vocabulary.export(folder)


class BertTaskConfig(TextTaskConfig):
    """Of a task whose model is always a BERT."""

    model: BertModelConfig = nested()

    def saved_vocabulary(self, folder: Path) -> Vocabulary:
        return saved_vocabulary(folder, self.tokenizer.lowercase)

    def inherited(self, source: Source, chosen: Container[str]) -> dict[str, Any]:
        if not any(name.startswith("bert.") for name in source.weights):
            raise ElocuteError(f"model.init: {source.name} is not a BERT")
        return source.settings


class FineTuningConfig(BertTaskConfig):
    """Of a task that puts a head of its own on a BERT, and holds its examples in a list."""

    rate_factor: ClassVar[float] = 1.0  # times the rate at which a classifier is fine-tuned
    reads_folders: ClassVar[bool] = False

    def read(self, paths: list[Path]) -> list[Any]:
        """The examples. Those with the same `document` are held out together."""
        raise NotImplementedError

    def check_examples(self, model: Any, examples: list[Any]) -> None:
        """Raises if one has a label that the model lacks."""

    def train_and_valid(self) -> tuple[list[Any], list[Any]]:
        examples = self.read(self.data.training_paths(self.reads_folders))
        if self.data.valid:
            return examples, self.read(self.data.valid)
        numbers: dict[object, int] = {}
        documents = np.array([numbers.setdefault(x.document, len(numbers)) for x in examples])
        return split_grouped(examples, documents, self.data.valid_fraction, self.data.valid_max)

    def scored_examples(self, model: TextModel, paths: list[Path]) -> list[Any]:
        examples = self.read(paths) if paths else self.train_and_valid()[1]
        self.check_examples(model, examples)
        return examples

    def suitable_learning_rate(self) -> float:
        if not self.model.init:
            return _RATE_FROM_SCRATCH
        return self.rate_factor * self.model.bert.fine_tuning_rate
