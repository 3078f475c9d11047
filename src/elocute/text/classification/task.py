"""A text classifier as it is trained."""

import functools
import itertools
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from elocute.classification import classes
from elocute.classification.loss import ClassLoss
from elocute.importers.source import Source
from elocute.io.writing import write_atomically
from elocute.nn.static_shapes import by_rows
from elocute.runtime.errors import ElocuteError
from elocute.runtime.messages import log
from elocute.task.training import Context, Term
from elocute.text.classification import evaluation
from elocute.text.classification.base import TextClassifier
from elocute.text.classification.config import TextClassificationConfig, with_model_labels
from elocute.text.data.labelled import PROBLEM_FILE, SCORE_LABEL, ClassificationProblem, TextTable
from elocute.text.data.rows import NO_LABEL, Row, TokenBatch
from elocute.text.data.words import WordVocabulary
from elocute.text.training import FineTuningTask


class TextClassificationTask(FineTuningTask[TextClassifier]):
    config: TextClassificationConfig

    def __init__(self, config: TextClassificationConfig, context: Context) -> None:
        super().__init__(config, context)
        self._table = TextTable(config.data.training_paths(), config.classify)
        self._split = functools.cache(functools.partial(config.train_and_valid, self._table))

    def _write_labels(self, problem: ClassificationProblem, seen: Iterable[Any]) -> None:
        """`seen` has each text's label, or its tuple of them."""
        classify, folder = self.config.classify, self.context.folder
        if problem.kind == "single_label":
            classes.write_labels(classify.labels, folder, seen)
        elif problem.kind == "multi_label":
            labels = itertools.chain.from_iterable(seen)
            classes.write_labels(classify.labels or classify.label_columns, folder, labels, least=1)
        else:
            classes.write_labels(classify.label_columns or [SCORE_LABEL], folder, (), least=1)

    def _keeps_head(self, source: Source, problem: ClassificationProblem) -> bool:
        labels = classes.saved_labels(self.context.folder)
        theirs = ClassificationProblem.from_files(source.files)
        return theirs.kind == problem.kind and source.labels == labels

    def prepare(self, source: Source | None) -> None:
        problem = ClassificationProblem(kind=self._table.kind(), pairs=self._table.has_pairs)
        train, valid = self._split(problem.kind, bool(problem.pairs))
        seen = train if self.config.data.valid else train + valid
        self._write_labels(problem, (x.label for x in seen))
        if source and self._keeps_head(source, problem):
            theirs = ClassificationProblem.from_files(source.files)
            problem.means, problem.deviations = theirs.means, theirs.deviations
        elif problem.kind == "score":
            scores = np.array([x.label for x in train])
            problem.means = scores.mean(0).tolist()
            problem.deviations = [x or 1.0 for x in scores.std(0).tolist()]
        write_atomically(self.context.folder / PROBLEM_FILE, problem.to_bytes())
        texts = [text for x in train for text in (x.text, x.second) if text is not None]
        self.write_vocabulary(source, texts)

    def vocabulary_files(self, source: Source | None, texts: Iterable[str]) -> Mapping[str, bytes]:
        config = self.config.tokenizer
        has_words = self.config.model.kind == "words"
        if has_words and config.path:
            raise ElocuteError("tokenizer.path is for a BERT; the word model counts its own words")
        if has_words and not source:
            return WordVocabulary.of_commonest(texts, config.vocab_size, config.lowercase).files()
        return super().vocabulary_files(source, texts)

    def setup(self, model: TextClassifier) -> None:
        super().setup(model)
        kind, pairs = model.problem.kind, bool(model.problem.pairs)
        train, valid = self._split(kind, pairs)
        self._train, self._valid = with_model_labels(model, train), with_model_labels(model, valid)
        self.metrics = evaluation.METRICS[kind]
        ids = {label: id_ for id_, label in enumerate(model.labels)}
        rows = []
        for index, text in enumerate(self._train):
            # With several outputs, `_targets` looks the example up by this index.
            label = ids[text.label] if kind == "single_label" else index
            rows.append(model.row_of(text.given)._replace(name=text.origin, label=label))
        unit = "pairs of texts" if pairs else "texts"
        self.set_rows(rows, unit, [(x.given, x.label) for x in train + valid])
        if cut := sum(len(row.ids) == model.max_length for row in rows):
            message = "%s text(s) reach data.max_length (%d), and are cut there"
            log.warning(message, f"{cut:,}", model.max_length)
        classify = self.config.classify
        if kind != "score":
            self._loss = ClassLoss(classify, model.labels, self._labels_seen(), self.context.device)
        elif classify.class_weights or classify.focal_gamma:
            log.warning("classify.class_weights and classify.focal_gamma have no effect on scores")

    def _labels_seen(self) -> list[str]:
        if self.model.problem.kind == "single_label":
            return [x.label for x in self._train]
        return [label for x in self._train for label in x.label]

    def initialize(self, source: Source | None) -> None:
        model = self.model
        keeps_head = bool(source and self._keeps_head(source, model.problem))
        if source:
            classes.start_from_source(source, model, keeps_head)
        if model.problem.kind == "multi_label" and not keeps_head:
            counts = Counter(self._labels_seen())
            smoothed = torch.tensor([counts[label] + 1 for label in model.labels])
            model.classifier.bias.data.copy_((smoothed / (len(self._train) + 2)).logit())

    def terms(self, batch: list[Row]) -> dict[str, Term]:
        return self.extra_terms.added_to({"class": Term(1.0, len(batch))}, len(batch))

    def _targets(self, rows: list[Row], batch: TokenBatch) -> Tensor:
        if self.model.problem.kind == "single_label":
            return batch.labels
        targets = evaluation.targets_of(self.model, [self._train[row.label] for row in rows])
        filler = len(batch.labels) - len(rows)
        return by_rows(functional.pad(targets, (0, 0, 0, filler)), self.context.device)

    def _loss_sum(self, logits: Tensor, targets: Tensor, batch: TokenBatch) -> Tensor:
        if self.model.problem.kind == "single_label":
            return self._loss(logits, targets)
        if self.model.problem.kind == "score":
            losses = (logits.float() - targets).square()
        else:
            losses = self._loss.binary(logits, targets)
        return losses.mean(1).where(batch.labels != NO_LABEL, 0).sum()

    def loss_sums(self, micro_batch: list[Row]) -> dict[str, Tensor]:
        batch = self.collate(micro_batch)
        logits, targets = self.model.batch_logits(batch), self._targets(micro_batch, batch)
        sums = {"class": self._loss_sum(logits, targets, batch)}
        if not self.config.loss_terms:  # the slices below would give XLA more shapes to compile
            return sums
        count = len(micro_batch)
        logits, targets = logits[:count], targets[:count]
        return sums | self.extra_terms.sums(micro_batch, logits=logits, labels=targets)
