"""Labelled examples in memory."""

import json
import random
from pathlib import Path
from typing import Self

from elocute.io.outputs import write_output


class LabelledData:
    _input_key: str

    def __init__(self, pairs: list[tuple[str, str]], label_names: list[str] | None = None) -> None:
        """Each pair is an input and its label."""
        self._pairs = pairs
        self.label_names = label_names or sorted({label for _, label in pairs})

    @classmethod
    def _from_pairs(cls, pairs: list[tuple[str, str]], shuffle: bool) -> Self:
        """Always into the same order, so that a script splits alike each time and can resume."""
        return cls(random.Random(0).sample(pairs, len(pairs)) if shuffle else pairs)

    def __len__(self) -> int:
        return len(self._pairs)

    @property
    def size(self) -> int:
        return len(self)

    @property
    def num_classes(self) -> int:
        return len(self.label_names)

    def split(self, fraction: float) -> tuple[Self, Self]:
        """The first `fraction` of the examples, and the rest."""
        if not 0 < fraction < 1:
            raise ValueError(f"the fraction must lie between 0 and 1, and is {fraction}")
        cut = int(len(self) * fraction)
        kind = type(self)
        return kind(self._pairs[:cut], self.label_names), kind(self._pairs[cut:], self.label_names)

    def _write(self, path: Path) -> Path:
        lines = (json.dumps({self._input_key: x, "label": label}) for x, label in self._pairs)
        write_output(path, "".join(f"{line}\n" for line in lines))
        return path
