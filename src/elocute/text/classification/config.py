"""The task `classify_text`: its config, and what the commands ask of it."""

from collections.abc import Container, Sequence
from pathlib import Path
from typing import Any

from elocute.classification.classes import check_labels, export_labels, respeller
from elocute.config.section import nested
from elocute.data.corpus.splitting import split_ungrouped
from elocute.exporters.base import SECONDS_REFUSAL
from elocute.exporters.mediapipe import MediaPipeModel
from elocute.importers.source import Source
from elocute.runtime.errors import ElocuteError
from elocute.runtime.shard import Shard
from elocute.scoring.evaluation import Evaluation
from elocute.task.graph import Graph
from elocute.text.classification.base import TextClassifier, TextClassifierConfig
from elocute.text.classification.evaluation import evaluate
from elocute.text.config import TextTaskConfig
from elocute.text.data.labelled import (
    ClassificationProblem,
    ClassifyTextConfig,
    LabelledText,
    ProblemKind,
    TextTable,
)

Split = tuple[list[LabelledText], list[LabelledText]]


def with_model_labels(model: TextClassifier, texts: Sequence[LabelledText]) -> list[LabelledText]:
    """With labels spelt as the model's are. Any that it lacks is refused."""
    respelt = respeller(model.labels)
    if model.problem.kind == "score":
        if texts and len(texts[0].label) != len(model.labels):
            raise ElocuteError(
                f"the model gives {len(model.labels)} scores; set classify.label_columns"
            )
        return list(texts)
    if model.problem.kind == "single_label":
        texts = [x._replace(label=respelt(x.label)) for x in texts]
        check_labels(((x.label, x.origin) for x in texts), model.labels)
    else:
        texts = [x._replace(label=tuple(map(respelt, x.label))) for x in texts]
        check_labels(((label, x.origin) for x in texts for label in x.label), model.labels)
    return texts


class TextClassificationConfig(TextTaskConfig):
    model: TextClassifierConfig = nested()
    classify: ClassifyTextConfig = nested()

    def build_model(self, folder: Path) -> TextClassifier:
        model = self.model.build(folder, self.tokenizer.lowercase, self.data.max_length)
        model.problem = ClassificationProblem.saved(folder)
        if self.classify.second_column and model.problem.pairs is None:
            model.problem.pairs = True
        return model

    def train_and_valid(self, train: TextTable, kind: ProblemKind, pairs: bool) -> Split:
        texts = train.texts(kind, pairs)
        if self.data.valid:
            return texts, TextTable(self.data.valid, self.classify).texts(kind, pairs)
        return split_ungrouped(texts, self.data.valid_fraction, self.data.valid_max)

    def scored_examples(self, model: TextClassifier, paths: list[Path]) -> list[LabelledText]:
        table = TextTable(paths or self.data.training_paths(), self.classify)
        kind, pairs = model.problem.kind, model.problem.pairs
        pairs = table.has_pairs if pairs is None else pairs
        texts = table.texts(kind, pairs) if paths else self.train_and_valid(table, kind, pairs)[1]
        return with_model_labels(model, texts)

    def evaluate(
        self, model: TextClassifier, texts: list[LabelledText], shard: Shard
    ) -> Evaluation:
        return evaluate(model, texts, self.data.valid_batch_size, shard)

    def inherited(self, source: Source, chosen: Container[str]) -> dict[str, Any]:
        if source.is_speech:
            raise ElocuteError(f"model.init: {source.name} is a speech model; use audio-classifier")
        return {"model.kind": "bert"} | source.settings  # only a classifier's run names a kind

    def suitable_learning_rate(self) -> float:
        return self.model.suitable_learning_rate()

    def meaning_of(self, model: TextClassifier, part: str) -> dict[str, Any]:
        classes = {"classes": (model.labels, model.problem)} if part == "classifier" else {}
        return super().meaning_of(model, part) | classes

    def fixed_graph(self, model: TextClassifier, seconds: float | None) -> tuple[Graph, int]:
        if seconds:
            raise ElocuteError(SECONDS_REFUSAL)
        return model.graph(), model.max_length

    def mediapipe_model(self, model: TextClassifier, seconds: float | None) -> MediaPipeModel:
        if seconds:
            raise ElocuteError(SECONDS_REFUSAL)
        if model.problem.pairs:
            raise ElocuteError("MediaPipe classifies no pairs of texts; use --format litert")
        return model.for_mediapipe()

    def write_companions(self, model: TextClassifier, folder: Path) -> dict[str, Any]:
        export_labels(model.labels, folder)
        facts = super().write_companions(model, folder)
        return facts | {"task": "classify", "problem": model.problem.kind}
