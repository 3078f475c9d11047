"""The task `classify_text`: its config, and what the commands ask of it."""

import functools
from collections.abc import Container, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from elocute.classification.classes import (
    ClassifyConfig,
    check_labels,
    export_labels,
    respeller,
    saved_labels,
)
from elocute.config.marks import FIXED, unset
from elocute.config.section import OneOrMore, nested
from elocute.data.corpus.splitting import expect_some, split_ungrouped
from elocute.exporters.base import SECONDS_REFUSAL
from elocute.exporters.mediapipe import MediaPipeModel
from elocute.importers.source import Source
from elocute.runtime.errors import ElocuteError
from elocute.runtime.shard import WHOLE
from elocute.task.config import Scorer
from elocute.task.graph import Graph
from elocute.text.classification.base import TextClassifier, TextClassifierConfig
from elocute.text.classification.evaluation import evaluate
from elocute.text.config import TextTaskConfig
from elocute.text.data.labelled import (
    ClassificationProblem,
    LabelledText,
    ProblemKind,
    TextColumns,
    TextTable,
)

Split = tuple[list[LabelledText], list[LabelledText]]


class ClassifyTextConfig(ClassifyConfig):
    text_column: str | None = None
    """If null, one with a usual name, such as `text` or `sentence`."""
    second_column: str | None = None
    """The second text of each pair. If null, [usual pairs of names](classifiers.md#pairs-of-texts)
    are found."""
    label_columns: Annotated[list[str], OneOrMore, FIXED, unset("label_column")] = []
    """A column for each label, with 1 or 0, or for each score."""
    problem: Annotated[ProblemKind | Literal["auto"], FIXED] = "auto"
    """Whether a text has one class, any number of labels, or a score. `auto` goes by the data."""

    def table(self, paths: list[Path]) -> TextTable:
        columns = TextColumns(
            self.text_column, self.second_column, self.label_column, self.label_columns
        )
        return TextTable(paths, columns)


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
        labels = saved_labels(folder)
        model = self.model.build(folder, labels, self.tokenizer.lowercase, self.data.max_length)
        model.problem = ClassificationProblem.saved(folder)
        if self.classify.second_column and model.problem.pairs is None:
            model.problem.pairs = True
        return model

    def train_and_valid(self, train: TextTable, kind: ProblemKind, pairs: bool) -> Split:
        texts = train.texts(kind, pairs)
        if self.data.valid:
            return texts, self.classify.table(self.data.valid).texts(kind, pairs)
        return split_ungrouped(texts, self.data.valid_fraction, self.data.valid_max)

    def scorer(self, model: TextClassifier, paths: list[Path]) -> Scorer:
        paths = self.data.scored_paths(paths)
        table = self.classify.table(paths or self.data.training_paths())
        kind, pairs = model.problem.kind, model.problem.pairs
        pairs = table.has_pairs if pairs is None else pairs
        texts = table.texts(kind, pairs) if paths else self.train_and_valid(table, kind, pairs)[1]
        texts = with_model_labels(model, expect_some(texts))
        return functools.partial(evaluate, model, texts, self.data.valid_batch_size, WHOLE)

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
