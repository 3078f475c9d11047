"""Precision and recall where a score is cut at some threshold, under Model Maker's names."""

from collections.abc import Sequence

import numpy as np


def at_thresholds(
    scores: np.ndarray,
    truth: np.ndarray,
    precisions: Sequence[float],
    recalls: Sequence[float],
    thresholds: Sequence[float],
) -> dict[str, float]:
    """`truth` says which examples have the label that `scores` are for."""
    order = np.argsort(-scores, kind="stable")
    cuts = np.flatnonzero(np.diff(scores[order], append=-np.inf))  # equal scores stay together
    right = truth[order].cumsum()[cuts]
    precision, recall = right / (cuts + 1), right / max(truth.sum(), 1)
    figures = {
        f"recall_at_precision_{x}": recall[precision >= x].max(initial=0) for x in precisions
    }
    figures |= {f"precision_at_recall_{x}": precision[recall >= x].max(initial=0) for x in recalls}
    for threshold in thresholds:
        chosen = scores > threshold
        figures[f"precision_{threshold}"] = truth[chosen].sum() / max(chosen.sum(), 1)
        figures[f"recall_{threshold}"] = truth[chosen].sum() / max(truth.sum(), 1)
    return {name: float(value) for name, value in figures.items()}
