"""Accuracy, each class's precision, recall and F1, and the confusion matrix."""

import heapq
from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from elocute.classification.classes import respeller
from elocute.runtime.shard import Shard
from elocute.scoring.evaluation import (
    WORST_SAMPLES,
    AudioSpan,
    Evaluation,
    Metrics,
    Sample,
    with_fields,
)

METRICS: Metrics = {"accuracy": "max", "f1": "max", "loss": "min"}


class LabelledInput(NamedTuple):
    origin: str
    given: str  # a text, or the path of a recording
    label: str
    fields: Mapping[str, Any] = MappingProxyType({})
    audio: AudioSpan | None = None

    def sample(self, output: str, errors: int = 1) -> Sample:
        return Sample(f"{self.origin}: {self.given}", self.label, output, errors, self.audio)

    def row(self, **outputs: object) -> dict[str, Any]:
        row = {"origin": self.origin, "input": self.given, "reference": self.label, **outputs}
        return with_fields(row, self.fields)


class ClassCounts(NamedTuple):
    """For each class: how often it was guessed rightly, guessed at all, and true."""

    right: np.ndarray
    guessed: np.ndarray
    support: np.ndarray

    @property
    def f1(self) -> np.ndarray:
        return 2 * self.right / (self.guessed + self.support).clip(1)

    @property
    def micro_f1(self) -> float:
        return float(2 * self.right.sum() / max(self.guessed.sum() + self.support.sum(), 1))

    @property
    def macro_f1(self) -> float:
        """Over the classes that occur."""
        occurs = self.guessed + self.support > 0
        return float(self.f1[occurs].mean()) if occurs.any() else 0.0

    def of(self, classes: slice) -> "ClassCounts":
        return ClassCounts(self.right[classes], self.guessed[classes], self.support[classes])

    def by_name(self, names: Sequence[str]) -> dict[str, dict[str, float]]:
        columns = {
            "precision": self.right / self.guessed.clip(1),
            "recall": self.right / self.support.clip(1),
            "f1": self.f1,
            "support": self.support,
        }
        return {
            name: {key: column[place].item() for key, column in columns.items()}
            for place, name in enumerate(names)
        }


def gather_logits(
    scored: Iterable[tuple[np.ndarray, Tensor]], shape: tuple[int, int], shard: Shard
) -> tuple[Tensor, np.ndarray]:
    """Those of every process, and which examples have any."""
    logits = torch.zeros(shape)
    is_scored = np.zeros(len(logits), bool)
    with shard.together():
        local_logits = [(indices, x.float().cpu()) for indices, x in scored]
    for part in shard.gather(local_logits):
        for indices, part_logits in part:
            logits[indices] = part_logits
            is_scored[indices] = True
    return logits, is_scored


def evaluate(
    labels: list[str],
    examples: Sequence[LabelledInput],
    scored: Iterable[tuple[np.ndarray, Tensor]],
    shard: Shard,
) -> Evaluation:
    """`scored` gives indices and their logits. An example that gets no logits counts as wrong."""
    ids = {label: id_ for id_, label in enumerate(labels)}
    respelt = respeller(labels)
    examples = [example._replace(label=respelt(example.label)) for example in examples]
    truth = np.array([ids[example.label] for example in examples])
    logits, is_scored = gather_logits(scored, (len(truth), len(labels)), shard)
    guesses = np.where(is_scored, logits.argmax(1).numpy(), -1)
    losses = -logits.log_softmax(1).numpy()[np.arange(len(truth)), truth].astype(np.float64)

    confusion = np.zeros((len(labels), len(labels)), np.int64)
    np.add.at(confusion, (truth[is_scored], guesses[is_scored]), 1)
    support = np.bincount(truth, minlength=len(labels))
    counts = ClassCounts(confusion.diagonal(), confusion.sum(0), support)
    outputs = [labels[guess] if guess >= 0 else "" for guess in guesses]
    wrong = np.flatnonzero(guesses != truth).tolist()
    wrong = heapq.nlargest(WORST_SAMPLES, wrong, key=lambda index: losses[index])
    metrics = {
        "accuracy": float(counts.right.sum() / len(truth)),
        "f1": counts.macro_f1,
        "loss": float(losses.mean()),
    }
    worst = [examples[index].sample(outputs[index]) for index in wrong]
    by_class = counts.by_name(labels)
    details = {"examples": len(truth), "classes": by_class, "confusion": confusion.tolist()}
    rows = [x.row(label=output) for x, output in zip(examples, outputs, strict=True)]
    return Evaluation(metrics, worst, details, rows)
