"""A classifier's classes, their weights, and its loss."""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, NamedTuple

import torch
from pydantic import Field
from torch import Tensor
from torch.nn import functional

from elocute.data.example import Problem, Problems
from elocute.data.text.rows import NO_LABEL
from elocute.errors import ElocuteError, listing, suggestion
from elocute.files import read_stored, write_atomically
from elocute.messages import log
from elocute.tasks.setting import Setting
from elocute.weights.source import LABELS_FILE


class Prediction(NamedTuple):
    label: str
    scores: dict[str, float]  # each class's probability


def predictions(logits: Tensor, labels: list[str]) -> list[Prediction]:
    rows = (dict(zip(labels, row, strict=True)) for row in logits.float().softmax(1).tolist())
    return [Prediction(max(scores, key=scores.__getitem__), scores) for scores in rows]


def write_labels(setting: Setting, seen: Iterable[str]) -> None:
    labels = setting.config.classify.labels or sorted(set(seen))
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
    setting.folder.mkdir(parents=True, exist_ok=True)
    write_atomically(setting.folder / LABELS_FILE, json.dumps(labels))


def saved_labels(folder: Path) -> list[str]:
    return read_stored(folder / LABELS_FILE, Annotated[list[str], Field(min_length=1)])


def check_labels(pairs: Iterable[tuple[str, str]], labels: list[str]) -> None:
    """Each pair is a label and its origin."""
    problems = Problems()
    known = set(labels)
    for label, origin in pairs:
        if label not in known:
            reason = f"{label!r} is not one of the model's classes ({', '.join(labels[:20])})."
            problems.add(Problem(origin, reason + suggestion(label, labels)))
    problems.raise_any()


def start_from_source(setting: Setting, model: torch.nn.Module, labels: list[str]) -> None:
    """The source's own head is kept only if it is for the same classes."""
    if source := setting.source:
        is_same = source.labels == labels
        kept = (name for name in source.weights if is_same or not name.startswith("classifier."))
        source.fill(model, {name: source.weights[name] for name in kept})


class ClassLoss:
    """The sum of `weight * (1 - p) ** gamma * -log(p)` over the examples."""

    def __init__(self, setting: Setting, labels: list[str], seen: Sequence[str]) -> None:
        counts = Counter(seen)
        given = setting.class_weights or {}
        log.info("Classes: %s.", ", ".join(f"{name} {counts[name]:,}" for name in labels[:30]))
        if lone := [name for name in labels if counts[name] == 1]:
            log.warning("these classes have only one example each:%s", listing(lone))
        if isinstance(given, str):
            given = {name: len(seen) / (len(counts) * count) for name, count in counts.items()}
        check_labels(((name, "train.class_weights") for name in given), labels)
        weights = [float(given.get(name, 1)) for name in labels]
        self._weights = torch.tensor(weights, device=setting.device)
        self._gamma = setting.config.classify.focal_gamma

    def __call__(self, logits: Tensor, targets: Tensor) -> Tensor:
        losses = functional.cross_entropy(
            logits.float(), targets, ignore_index=NO_LABEL, reduction="none"
        )
        if self._gamma:
            losses = losses * (-torch.expm1(-losses)).clamp_min(1e-7) ** self._gamma
        return (losses * self._weights[targets]).sum()
