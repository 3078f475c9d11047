"""Scores a text classifier, whatever it predicts."""

from collections.abc import Iterable, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from elocute.classification import evaluation
from elocute.classification.classes import THRESHOLD
from elocute.classification.evaluation import LabelledInput
from elocute.runtime.shard import Shard
from elocute.scoring.evaluation import Evaluation, Metrics, worst_indices
from elocute.text.classification.base import TextClassifier
from elocute.text.data.labelled import LabelledText, ProblemKind

METRICS: dict[ProblemKind, Metrics] = {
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


def _as_input(text: LabelledText, reference: str) -> LabelledInput:
    if text.second is None:
        return LabelledInput(text.origin, text.text, reference, text.fields)
    fields = {**text.fields, "pair": text.given}
    return LabelledInput(text.origin, f"{text.text} | {text.second}", reference, fields)


def _of_labels(model: TextClassifier, texts: Sequence[LabelledText], logits: Tensor) -> Evaluation:
    targets = targets_of(model, texts)
    truth, guesses = targets.bool().numpy(), (logits.sigmoid() >= THRESHOLD).numpy()
    counts = evaluation.ClassCounts((truth & guesses).sum(0), guesses.sum(0), truth.sum(0))
    errors = (truth != guesses).sum(1)
    metrics = {
        "f1": counts.micro_f1,
        "macro_f1": counts.macro_f1,
        "accuracy": float((errors == 0).mean()),
        "loss": functional.binary_cross_entropy_with_logits(logits, targets).item(),
    }
    names = np.array(model.labels)
    inputs = [_as_input(x, ", ".join(names[row])) for x, row in zip(texts, truth, strict=True)]
    outputs = [", ".join(names[row]) for row in guesses]
    worst = [inputs[i].sample(outputs[i], int(errors[i])) for i in worst_indices(errors)]
    rows = [x.row(label=output) for x, output in zip(inputs, outputs, strict=True)]
    details = {"examples": len(texts), "classes": counts.by_name(model.labels)}
    return Evaluation(metrics, worst, details, rows)


def _correlation(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.corrcoef(first, second)[0, 1]) if np.ptp(first) and np.ptp(second) else 0.0


def _ranks(values: np.ndarray) -> np.ndarray:
    """Equal values share the mean of their ranks."""
    _, places, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (counts.cumsum() - (counts - 1) / 2)[places]


def _show(scores: Iterable[float]) -> str:
    return ", ".join(f"{score:.4g}" for score in scores)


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
    inputs = [_as_input(text, _show(text.label)) for text in texts]
    worst = [inputs[i].sample(_show(guesses[i])) for i in worst_indices(squares)]
    rows = [
        x.row(reference=reference, scores=scores)
        for x, reference, scores in zip(inputs, truth.tolist(), guesses.tolist(), strict=True)
    ]
    return Evaluation(metrics, worst, {"examples": len(texts)}, rows)


def evaluate(
    model: TextClassifier, texts: Sequence[LabelledText], batch_size: int | None, shard: Shard
) -> Evaluation:
    scored = model.text_logits([x.given for x in texts], batch_size, shard)
    if model.problem.kind == "single_label":
        examples = [_as_input(text, text.label) for text in texts]
        return evaluation.evaluate(model.labels, examples, scored, shard)
    logits, _ = evaluation.gather_logits(scored, (len(texts), len(model.labels)), shard)
    if model.problem.kind == "score":
        return _of_scores(model, texts, logits)
    return _of_labels(model, texts, logits)
