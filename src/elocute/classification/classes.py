"""A classifier's classes."""

import json
import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import torch
from pydantic import Field
from torch import Tensor

from elocute.classification.config import ClassifyConfig
from elocute.data.example import Problem
from elocute.data.problems import refusal
from elocute.errors import ElocuteError, suggestion
from elocute.files import read_stored, write_atomically, write_lines
from elocute.importers.source import LABELS_FILE, Source
from elocute.messages import log


class Prediction(NamedTuple):
    """The likeliest class, and each class's probability."""

    label: str
    scores: dict[str, float]


def predictions(logits: Tensor, labels: list[str]) -> list[Prediction]:
    rows = (dict(zip(labels, row, strict=True)) for row in logits.float().softmax(1).tolist())
    return [Prediction(max(scores, key=scores.__getitem__), scores) for scores in rows]


def write_labels(config: ClassifyConfig, folder: Path, seen: Iterable[str]) -> None:
    labels = config.labels or sorted(set(seen))
    if len(set(labels)) < max(len(labels), 2):
        raise ElocuteError(f"a classifier needs two classes or more, each once; there are {labels}")
    spellings: dict[str, str] = {}
    for label in labels:
        plain = unicodedata.normalize("NFKC", label).casefold()
        plain = re.sub(r"\.0*$", "", plain)
        if (first := spellings.setdefault(plain, label)) != label:
            log.warning(
                "%r and %r are two classes; if they are one, spell them alike", first, label
            )
    write_atomically(folder / LABELS_FILE, json.dumps(labels))


def saved_labels(folder: Path) -> list[str]:
    return read_stored(folder / LABELS_FILE, Annotated[list[str], Field(min_length=1)])


def check_labels(pairs: Iterable[tuple[str, str]], labels: list[str]) -> None:
    """Each pair is a label and its origin."""
    problems = []
    known = set(labels)
    for label, origin in pairs:
        if label not in known:
            reason = f"{label!r} is not one of the model's classes ({', '.join(labels[:20])})."
            problems.append(Problem(origin, reason + suggestion(label, labels)))
    if problems:
        raise refusal(problems)


def start_from_source(source: Source, model: torch.nn.Module, labels: list[str]) -> bool:
    """Keeps the source's own head only if it is for the same classes, and returns whether it is."""
    is_same = source.labels == labels
    kept = (name for name in source.weights if is_same or not name.startswith("classifier."))
    source.fill(model, {name: source.weights[name] for name in kept})
    return is_same


def export_labels(labels: list[str], folder: Path) -> dict[str, Any]:
    """Returns what `export.json` calls a classifier's task."""
    write_lines(folder / "labels.txt", labels)
    return {"task": "classify"}
