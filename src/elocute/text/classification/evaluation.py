"""Scores a text classifier, whatever it predicts."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from elocute.classification import evaluation
from elocute.classification.classes import THRESHOLD
from elocute.runtime.shard import Shard
from elocute.task.evaluation import Evaluation, Metrics, Sample, with_fields, worst_places
from elocute.text.classification.base import TextClassifier
from elocute.text.data.labelled import Kind, LabelledText

METRICS: dict[Kind, Metrics] = {
    "single_label": evaluation.METRICS,
    "multi_label": {"f1": "max", "macro_f1": "max", "accuracy": "max", "loss": "min"},
    "score": {"rmse": "min", "pearson": "max", "spearman": "max", "loss": "min"},
}


def targets_of(model: TextClassifier, texts: Sequence[LabelledText]) -> Tensor:
    """[texts, outputs]: 1 for each label that a text has, or the logits that give its scores."""
    problem = model.problem
    if problem.kind == "multi_label":
        return torch.tensor([[label in x.label for label in model.labels] for x in texts]).float()
    scores = np.array([x.label for x in texts])
    return torch.tensor((scores - problem.means) / problem.deviations).float()


def _shown(text: LabelledText) -> str:
    return text.text if text.second is None else f"{text.text} | {text.second}"


def _fields(text: LabelledText) -> Mapping[str, Any]:
    return text.fields if text.second is None else {**text.fields, "pair": text.given}


def _of_labels(model: TextClassifier, texts: Sequence[LabelledText], logits: Tensor) -> Evaluation:
    targets = targets_of(model, texts)
    truth, guesses = targets.bool().numpy(), (logits.sigmoid() >= THRESHOLD).numpy()
    counts = evaluation.Counts((truth & guesses).sum(0), guesses.sum(0), truth.sum(0))
    errors = (truth != guesses).sum(1)
    metrics = {
        "f1": counts.micro_f1,
        "macro_f1": counts.macro_f1,
        "accuracy": float((errors == 0).mean()),
        "loss": functional.binary_cross_entropy_with_logits(logits, targets).item(),
    }
    names = np.array(model.labels)
    references, outputs = ([", ".join(names[row]) for row in x] for x in (truth, guesses))
    worst = [
        Sample(f"{texts[i].origin}: {_shown(texts[i])}", references[i], outputs[i], int(errors[i]))
        for i in worst_places(errors)
    ]
    rows = [
        with_fields(
            {"origin": x.origin, "input": _shown(x), "reference": a, "label": b}, _fields(x)
        )
        for x, a, b in zip(texts, references, outputs, strict=True)
    ]
    details = {"examples": len(texts), "classes": counts.by_name(model.labels)}
    return Evaluation(metrics, worst, details, rows)


def _correlation(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.corrcoef(first, second)[0, 1]) if np.ptp(first) and np.ptp(second) else 0.0


def _ranks(values: np.ndarray) -> np.ndarray:
    """Equal values share the mean of their ranks."""
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (counts.cumsum() - (counts - 1) / 2)[places]


def _of_scores(model: TextClassifier, texts: Sequence[LabelledText], logits: Tensor) -> Evaluation:
    truth = np.array([x.label for x in texts])
    guesses = model.problem.scores(logits.double()).numpy()
    columns = list(zip(truth.T, guesses.T, strict=True))
    squares = np.square(truth - guesses).mean(1)
    metrics = {
        "rmse": float(np.sqrt(squares.mean())),
        "pearson": float(np.mean([_correlation(a, b) for a, b in columns])),
        "spearman": float(np.mean([_correlation(_ranks(a), _ranks(b)) for a, b in columns])),
        "loss": functional.mse_loss(logits, targets_of(model, texts)).item(),
    }
    worst = []
    for i in worst_places(squares):
        reference, output = (", ".join(f"{x:.4g}" for x in row[i]) for row in (truth, guesses))
        worst.append(Sample(f"{texts[i].origin}: {_shown(texts[i])}", reference, output, 1))
    rows = [
        with_fields(
            {"origin": x.origin, "input": _shown(x), "reference": a, "scores": b}, _fields(x)
        )
        for x, a, b in zip(texts, truth.tolist(), guesses.tolist(), strict=True)
    ]
    return Evaluation(metrics, worst, {"examples": len(texts)}, rows)


def evaluate(
    model: TextClassifier, texts: Sequence[LabelledText], batch_size: int | None, shard: Shard
) -> Evaluation:
    scored = model.text_logits([x.given for x in texts], batch_size, shard)
    if model.problem.kind == "single_label":
        examples = [evaluation.Labelled(x.origin, _shown(x), x.label, _fields(x)) for x in texts]
        return evaluation.evaluate(model.labels, examples, scored, shard)
    logits, _ = evaluation.gathered_logits(scored, (len(texts), len(model.labels)), shard)
    return (_of_scores if model.problem.kind == "score" else _of_labels)(model, texts, logits)
