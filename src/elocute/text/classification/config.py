"""The task `classify_text`: its config, and what the commands ask of it."""

import functools
from collections.abc import Container
from pathlib import Path
from typing import Any

from elocute.classification import evaluation
from elocute.classification.classes import check_labels, export_labels, saved_labels
from elocute.classification.config import ClassifyConfig
from elocute.config.section import nested
from elocute.data.splitting import expect_some, split_ungrouped
from elocute.data.text.labelled import LabelledText, read_labelled
from elocute.errors import ElocuteError
from elocute.importers.source import Source
from elocute.shard import WHOLE, Shard
from elocute.task.config import SECONDS_REFUSAL, Scorer
from elocute.task.evaluation import Evaluation
from elocute.task.graph import Graph
from elocute.task.training import Context, Task
from elocute.text.classification.base import TextClassifier, TextClassifierConfig, classifier_graph
from elocute.text.config import TextTaskConfig


class ClassifyTextConfig(ClassifyConfig):
    text_column: str | None = None
    """If null, one with a usual name, such as `text` or `sentence`."""


class TextClassificationConfig(TextTaskConfig):
    model: TextClassifierConfig = nested()
    classify: ClassifyTextConfig = nested()

    def build_model(self, folder: Path) -> TextClassifier:
        labels = saved_labels(folder)
        return self.model.build(folder, labels, self.tokenizer.lowercase, self.data.max_length)

    def build_task(self, context: Context) -> Task[Any]:
        from elocute.text.classification.task import TextClassificationTask  # only to train

        return TextClassificationTask(self, context)

    def _read(self, paths: list[Path]) -> list[LabelledText]:
        return read_labelled(paths, self.classify.text_column, self.classify.label_column)

    def train_and_valid(self) -> tuple[list[LabelledText], list[LabelledText]]:
        texts = self._read(self.data.training_paths())
        if self.data.valid:
            return texts, self._read(self.data.valid)
        return split_ungrouped(texts, self.data.valid_fraction, self.data.valid_max)

    def evaluate(
        self, model: TextClassifier, texts: list[LabelledText], shard: Shard = WHOLE
    ) -> Evaluation:
        examples = [evaluation.Labelled(x.origin, x.text, x.label) for x in texts]
        logits = model.text_logits([x.text for x in texts], self.data.valid_batch_size, shard)
        return evaluation.evaluate(model.labels, examples, logits, shard)

    def scorer(self, model: TextClassifier, paths: list[Path]) -> Scorer:
        paths = self.data.scored_paths(paths)
        texts = self._read(paths) if paths else expect_some(self.train_and_valid()[1])
        check_labels(((x.label, x.origin) for x in texts), model.labels)
        return functools.partial(self.evaluate, model, texts)

    def inherited(self, source: Source, chosen: Container[str]) -> dict[str, Any]:
        if source.is_speech:
            raise ElocuteError(f"model.init: {source.name} is a speech model; use audio-classifier")
        return {"model.kind": "bert"} | source.settings  # only a classifier's run names a kind

    def suitable_learning_rate(self) -> float:
        return self.model.suitable_learning_rate()

    def meaning_of(self, model: TextClassifier, part: str) -> dict[str, Any]:
        classes = {"classes": model.labels} if part == "classifier" else {}
        return super().meaning_of(model, part) | classes

    def graphs(self, model: TextClassifier) -> list[Graph]:
        return [classifier_graph(model)]

    def fixed_graph(self, model: TextClassifier, seconds: float | None) -> tuple[Graph, int]:
        if seconds:
            raise ElocuteError(SECONDS_REFUSAL)
        return classifier_graph(model), model.max_length

    def write_companions(self, model: TextClassifier, folder: Path) -> dict[str, Any]:
        return super().write_companions(model, folder) | export_labels(model.labels, folder)
