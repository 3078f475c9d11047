"""Accuracy, each class's precision, recall and F1, and the confusion matrix."""

import heapq
from collections.abc import Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from elocute.shard import Shard
from elocute.task.evaluation import (
    WORST_SAMPLES,
    AudioSpan,
    Evaluation,
    Metrics,
    Sample,
    with_fields,
)

METRICS: Metrics = {"accuracy": "max", "f1": "max", "loss": "min"}


class Labelled(NamedTuple):
    origin: str
    given: str  # a text, or the path of a recording
    label: str
    fields: Mapping[str, Any] = MappingProxyType({})
    audio: AudioSpan | None = None


def evaluate(
    labels: list[str],
    examples: Sequence[Labelled],
    scored: Iterable[tuple[np.ndarray, Tensor]],
    shard: Shard,
) -> Evaluation:
    """`scored` gives indices and their logits. An example that gets no logits counts as wrong."""
    ids = {label: id_ for id_, label in enumerate(labels)}
    truth = np.array([ids[example.label] for example in examples])
    logits = torch.zeros(len(truth), len(labels))
    is_scored = np.zeros(len(truth), bool)
    with shard.together():
        local_logits = [(indices, x.float().cpu()) for indices, x in scored]
    for part in shard.gather(local_logits):
        for indices, part_logits in part:
            logits[indices] = part_logits
            is_scored[indices] = True
    guesses = np.where(is_scored, logits.argmax(1).numpy(), -1)
    losses = -logits.log_softmax(1).numpy()[np.arange(len(truth)), truth].astype(np.float64)

    confusion = np.zeros((len(labels), len(labels)), np.int64)
    np.add.at(confusion, (truth[is_scored], guesses[is_scored]), 1)
    right = confusion.diagonal()
    guessed = confusion.sum(0)
    support = np.bincount(truth, minlength=len(labels))
    columns = {
        "precision": right / guessed.clip(1),
        "recall": right / support.clip(1),
        "f1": 2 * right / (guessed + support).clip(1),
        "support": support,
    }
    outputs = [labels[guess] if guess >= 0 else "" for guess in guesses]
    wrong = heapq.nlargest(
        WORST_SAMPLES, np.flatnonzero(guesses != truth).tolist(), losses.__getitem__
    )
    metrics = {
        "accuracy": float(right.sum() / len(truth)),
        "f1": float(columns["f1"][guessed + support > 0].mean()),
        "loss": float(losses.mean()),
    }
    worst = [
        Sample(f"{x.origin}: {x.given}", x.label, output, 1, x.audio)
        for x, output in ((examples[i], outputs[i]) for i in wrong)
    ]
    by_class = {
        label: {key: column[id_].item() for key, column in columns.items()}
        for label, id_ in ids.items()
    }
    details = {"examples": len(truth), "classes": by_class, "confusion": confusion.tolist()}
    rows = [
        with_fields({"origin": origin, "input": given, "reference": label, "label": output}, fields)
        for (origin, given, label, fields, _), output in zip(examples, outputs, strict=True)
    ]
    return Evaluation(metrics, worst, details, rows)
