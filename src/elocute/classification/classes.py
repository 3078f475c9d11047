"""A classifier's classes, and the section `classify`."""

import json
import re
import unicodedata
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Annotated, Literal, NamedTuple

import torch
from pydantic import Field
from torch import Tensor

from elocute.config.marks import FIXED
from elocute.config.section import Amount, Section
from elocute.data.corpus.problems import refusal
from elocute.data.corpus.readers.entries import LABEL_KEYS
from elocute.data.example import Problem
from elocute.data.formats.tables import column_name
from elocute.importers.source import LABELS_FILE, Source
from elocute.io.json_files import read_stored
from elocute.io.writing import write_atomically, write_lines
from elocute.runtime.errors import ElocuteError, suggestion
from elocute.runtime.messages import log

NO_LABEL = -1  # the target of padding, which losses ignore
THRESHOLD = 0.5  # from which a text has a label, where it may have several


def column_keys(column: str) -> tuple[str, ...]:
    """A column's name as the readers of tables spell it, and as those of JSON do."""
    return column_name(column), column.strip().lower()


class ClassifyConfig(Section):
    label_column: str | None = None
    """If null, `label`, `class` or `category`."""
    labels: Annotated[list[str], FIXED] = []
    """The classes, in order. If empty, those in the training data, sorted."""
    class_weights: dict[str, Amount] | Literal["balanced"] | None = None
    """Each class's weight in the loss, by name. Others have 1."""
    focal_gamma: Amount = 0.0
    """The focal loss's exponent. 0 is cross-entropy."""

    @property
    def label_keys(self) -> tuple[str, ...]:
        """The keys under which a corpus's entry may have its label."""
        return column_keys(self.label_column) if self.label_column else LABEL_KEYS


class Prediction(NamedTuple):
    """The likeliest class, and each class's probability. A model of scores gives those instead."""

    label: str
    scores: dict[str, float]

    @property
    def score(self) -> float:
        """That of `label`."""
        return self.scores[self.label]

    @property
    def labels(self) -> list[str]:
        """Those with a probability of a half or more, the likeliest first."""
        likely = (label for label, score in self.scores.items() if score >= THRESHOLD)
        return sorted(likely, key=lambda label: -self.scores[label])


def predictions(scores: Tensor, labels: list[str]) -> list[Prediction]:
    rows = (dict(zip(labels, row, strict=True)) for row in scores.tolist())
    return [Prediction(max(row, key=row.__getitem__), row) for row in rows]


def _plain(label: str) -> str:
    """`1.0` -> `1`."""
    return re.sub(r"\A(-?\d+)\.0+\Z", r"\1", label)


def respeller(labels: Iterable[str]) -> Callable[[str], str]:
    """Spells a label as one of `labels` is, if it is the same number: pandas writes 1 as 1.0."""
    labels = list(labels)
    known = {_plain(label): label for label in reversed(labels)} | {x: x for x in labels}
    return lambda label: known.get(label, known.get(_plain(label), label))


def check_distinct(labels: list[str], least: int = 2) -> list[str]:
    """Returns `labels` if there are enough, each once. Warns if two look alike."""
    if len(set(labels)) < max(len(labels), least):
        wanted = "two classes" if least > 1 else "one label"
        raise ElocuteError(f"a classifier needs {wanted} or more, each once; there are {labels}")
    spellings: dict[str, str] = {}
    for label in labels:
        plain = unicodedata.normalize("NFKC", label).casefold()
        plain = re.sub(r"\.0*$", "", plain)
        if (first := spellings.setdefault(plain, label)) != label:
            log.warning(
                "%r and %r are two classes; if they are one, spell them alike", first, label
            )
    return labels


def save_labels(labels: list[str], folder: Path) -> None:
    write_atomically(folder / LABELS_FILE, json.dumps(labels))


def write_labels(given: list[str], folder: Path, seen: Iterable[str], least: int = 2) -> None:
    """Those that are `given`, or else those `seen`."""
    spellings = {_plain(label): label for label in sorted(set(seen), reverse=True)}
    save_labels(check_distinct(given or sorted(spellings.values()), least), folder)


def saved_labels(folder: Path) -> list[str]:
    return read_stored(folder / LABELS_FILE, Annotated[list[str], Field(min_length=1)])


def check_labels(pairs: Iterable[tuple[str, str]], labels: list[str]) -> None:
    """Each pair is a label and its origin."""
    problems = []
    known, respelt = set(labels), respeller(labels)
    for label, origin in pairs:
        if respelt(label) not in known:
            reason = f"{label!r} is not one of the model's classes ({', '.join(labels[:20])})."
            problems.append(Problem(origin, reason + suggestion(label, labels)))
    if problems:
        raise refusal(problems)


def start_from_source(
    source: Source, model: torch.nn.Module, keeps_head: bool, head: str = "classifier"
) -> None:
    """Loads the source's weights; those of the module `head` only if `keeps_head`."""
    weights = source.weights
    if not keeps_head:
        weights = {name: x for name, x in weights.items() if not name.startswith(f"{head}.")}
    source.fill(model, weights)


def export_labels(labels: list[str], folder: Path) -> None:
    write_lines(folder / "labels.txt", labels)
