"""Whether an export is much worse than its model, on examples whose answers are known."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from torch import Tensor

from elocute.data.audio.recordings import FileRecording
from elocute.exporters.base import ExportOptions, Findings
from elocute.runtime.errors import ElocuteError
from elocute.scoring.bootstrap import Bootstrap
from elocute.task.graph import Graph
from elocute.task.origin import origin_of

_MOST_EXAMPLES = 200
_HARMLESS_RISE = 0.02  # of an error rate
_HARMLESS_SHARE = 0.25  # of the model's own errors

Classify = Callable[[Mapping[str, Tensor]], tuple[Any, Tensor]]
"""An example's named inputs -> its scores in the runtime, and in PyTorch."""


def is_much_worse(theirs: ArrayLike, ours: ArrayLike, sizes: ArrayLike) -> bool:
    """Takes each example's errors in the runtime and in PyTorch, and what they are out of.

    No example counts as more than wholly wrong, or one loop would outweigh a hundred good texts.
    """
    sizes = np.maximum(sizes, 1)
    theirs, ours = np.minimum(theirs, sizes), np.minimum(ours, sizes)
    added = theirs - ours
    if added.sum() <= max(_HARMLESS_RISE * sizes.sum(), _HARMLESS_SHARE * ours.sum()):
        return False
    least_rise, _ = Bootstrap.of(np.column_stack([added, sizes]), [None]).interval()
    return least_rise > 0


def validation_rows(model: Any, options: ExportOptions) -> list[Mapping[str, Any]]:
    """Some of the rows that `eval` gives, spread evenly."""
    rows = origin_of(model).config.scorer(model, list(options.data))().rows
    return list(rows[:: math.ceil(len(rows) / _MOST_EXAMPLES)])


def input_of(model: Any, row: Mapping[str, Any]) -> Any:
    """A text, a pair of texts, or the part of a recording that was scored."""
    if hasattr(model, "sample_rate") and "input" in row:
        span = row.get("offset", 0.0), row.get("duration"), row.get("channel")
        return FileRecording(row["input"], *span)
    return row.get("pair", row.get("input"))


def _labelled_rows(model: Any, options: ExportOptions) -> list[Mapping[str, Any]]:
    """Empty unless each example has one class."""
    try:
        rows = validation_rows(model, options)
    except ElocuteError:
        if options.data:
            raise
        return []
    return rows if all(row.get("reference") in model.labels for row in rows) else []


def score_classifier(
    model: Any,
    graph: Graph,
    runtime: str,
    classify: Classify,
    options: ExportOptions,
    findings: Findings,
) -> None:
    """An export in floats has matched PyTorch already, so it is scored only on request."""
    if not (graph.feed and hasattr(model, "labels") and (options.quantize or options.data)):
        return
    if not (rows := _labelled_rows(model, options)):
        return
    labels: Sequence[str] = model.labels
    is_wrong = []
    for row in rows:
        outputs = classify(graph.feed(input_of(model, row)))
        is_wrong.append([labels[int(x.argmax())] != row["reference"] for x in outputs])
    theirs, ours = np.array(is_wrong, np.int64).T
    kind = "examples" if options.data else "validation examples"
    findings.report_scores(
        f"{len(rows):,} {kind}",
        {
            runtime: {"accuracy": float(1 - theirs.mean())},
            "PyTorch": {"accuracy": float(1 - ours.mean())},
        },
        {"examples": len(rows)},
        is_much_worse(theirs, ours, np.ones_like(ours)),
    )
