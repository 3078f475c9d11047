"""The task `pretrain`: its config, and what the commands ask of it."""

import itertools
from collections.abc import Container
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from elocute.config.marks import FIXED, among
from elocute.config.section import Count, Location, Section, nested
from elocute.importers.source import Source
from elocute.task.config import Scorer
from elocute.task.graph import Graph
from elocute.text.config import BertTaskConfig, TextDataConfig
from elocute.text.pretraining.model import MaskedLanguageModel, language_graph
from elocute.text.pretraining.unigram import saved_unigram

# Every order of one to four parts. A label of the task `reorder` is a place in this list.
ORDERS = [order for parts in range(1, 5) for order in itertools.permutations(range(parts))]


class PretrainingDataConfig(TextDataConfig):
    workers: Count | None = None
    """Processes that load batches. If null: none on a CPU, up to 8 beside a GPU."""


class ObjectiveConfig(Section):
    masking: Literal["token", "word", "span"] = "word"
    """What is masked together. A span is one, two or three words, with odds of 6 : 3 : 2."""
    mask_fraction: Annotated[float, Field(gt=0, lt=1)] = 0.15
    """The fraction of a row's tokens that is predicted."""
    phrases: Annotated[Location | None, among("masking", "word", "span")] = None
    """Phrases and entities, one to a line, each of which counts as one word in plain text."""
    sentence_task: Annotated[Literal["none", "next_sentence", "reorder"], FIXED] = "next_sentence"
    """BERT's two-way task, or ERNIE's 33-way one."""


class PretrainingConfig(BertTaskConfig):
    data: PretrainingDataConfig = nested()
    pretrain: ObjectiveConfig = nested()

    def build_model(self, folder: Path) -> MaskedLanguageModel:
        vocabulary = self.saved_vocabulary(folder)
        sentence_classes = len(ORDERS) if self.pretrain.sentence_task == "reorder" else 2
        model = MaskedLanguageModel(
            self.model.bert, vocabulary, self.data.max_length, self.model.dropout, sentence_classes
        )
        model.unigram = saved_unigram(folder, len(vocabulary))
        return model

    def scorer(self, model: MaskedLanguageModel, paths: list[Path]) -> Scorer:
        from elocute.text.pretraining.evaluation import corpus_scorer

        return corpus_scorer(model, self, paths)

    def inherited(self, source: Source, chosen: Container[str]) -> dict[str, Any]:
        settings = super().inherited(source, chosen) | {"model.bert.token_head": True}
        if settings.get("model.bert.types") == 1 and "pretrain.sentence_task" not in chosen:
            settings["pretrain.sentence_task"] = "none"
        return settings

    def graphs(self, model: MaskedLanguageModel) -> list[Graph]:
        return [language_graph(model)]
