"""What a text classifier predicts, and from what. By default, one class for one text."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Self

from pydantic import BaseModel
from torch import Tensor

from elocute.io.json_files import read_json_object, shaped
from elocute.runtime.errors import ElocuteError
from elocute.text.data.labelled import ProblemKind, as_number, split_labels

PROBLEM_FILE = "problem.json"
SCORE_LABEL = "score"
_VERSION = 1
_MOST_NUMBERED_CLASSES = 10  # that have fractions, such as ratings in half stars


class ClassificationProblem(BaseModel):
    version: int = _VERSION
    kind: ProblemKind = "single_label"
    pairs: bool | None = False  # None: a checkpoint does not say
    # A score is its logit times its deviation, plus its mean.
    means: list[float] = [0.0]
    deviations: list[float] = [1.0]

    @classmethod
    def saved(cls, folder: Path) -> Self:
        stored = read_json_object(folder / PROBLEM_FILE, optional=True)
        if stored and stored.get("version") != _VERSION:
            raise ElocuteError(f"{folder} was written by a newer elocute; upgrade to read it")
        return shaped(stored, cls, folder / PROBLEM_FILE)

    @classmethod
    def from_files(cls, files: Mapping[str, bytes]) -> Self:
        try:
            return cls.model_validate_json(files.get(PROBLEM_FILE, "{}"))
        except ValueError:
            raise ElocuteError(f"the {PROBLEM_FILE} of model.init is damaged; restore it") from None

    def to_bytes(self) -> bytes:
        return self.model_dump_json().encode()

    def scores(self, logits: Tensor) -> Tensor:
        if self.kind == "score":
            return logits * logits.new_tensor(self.deviations) + logits.new_tensor(self.means)
        return logits.sigmoid() if self.kind == "multi_label" else logits.softmax(1)


def kind_of_labels(cells: Iterable[str | list[str]]) -> ProblemKind:
    """What the cells of a label column seem to be."""
    cells = list(cells)
    if any(isinstance(cell, list) for cell in cells):
        return "multi_label"
    distinct = {str(cell) for cell in cells if cell}
    numbers = {cell: number for cell in distinct if (number := as_number(cell)) is not None}
    if len(numbers) == len(distinct) and (unclear := sorted(x for x in numbers if "," in x)):
        raise ElocuteError(
            f"a label such as {unclear[0]!r} may be a number or a list; set classify.problem to "
            "score or to multi_label"
        )
    # A few cells may be slips, such as `n/a`.
    are_numbers = len(numbers) > max(0.9 * len(distinct), _MOST_NUMBERED_CLASSES)
    has_fractions = any(not x.is_integer() for cell, x in numbers.items() if "," not in cell)
    if are_numbers and has_fractions:
        return "score"
    if distinct and all(re.fullmatch(r"\[.*\]", cell) for cell in distinct):
        are_lists = any(re.search("['\",]", cell) for cell in distinct)
        return "multi_label" if are_lists else "single_label"
    # In `money,sport` each part is met with elsewhere too. In `Paris, France` the first is not.
    lists = [parts for parts in map(split_labels, distinct) if len(parts) > 1]
    uses = Counter(part for cell in distinct for part in split_labels(cell))
    combined = sum(all(uses[part] > 1 for part in parts) for parts in lists)
    return "multi_label" if 2 * combined > len(lists) else "single_label"
