"""How far a runtime's outputs are from PyTorch's."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from torch import Tensor

from elocute.runtime.errors import ElocuteError

_TOLERANCE = 2e-3  # of the outputs' largest magnitude, or of 1


@dataclass
class Findings:
    """What an exporter has to report."""

    lines: list[str] = field(default_factory=list)
    """Printed for the user."""
    facts: dict[str, Any] = field(default_factory=dict)
    """Stored in `export.json`."""

    def compare(
        self, name: str, runtime: str, pairs: Sequence[tuple[Any, Tensor]], exact: bool
    ) -> None:
        """Each pair is an output of the runtime's and of PyTorch's."""
        arrays = [(np.asarray(actual), expected.numpy()) for actual, expected in pairs]
        if any(actual.shape != expected.shape for actual, expected in arrays):
            raise ElocuteError(f"{name} gives other shapes in {runtime}, so it is not exported")
        difference = float(np.max([np.abs(a - b).max(initial=0) for a, b in arrays]))
        scale = max(1, *(np.abs(b).max(initial=0) for _, b in arrays if b.dtype.kind == "f"))
        if not difference <= (_TOLERANCE * scale if exact else np.inf):
            raise ElocuteError(
                f"{name} is off by {difference:.2g} in {runtime}, so it is not exported"
            )
        self.lines.append(
            f"{name} in {runtime}: the largest difference from PyTorch is {difference:.1e}"
        )
        self.facts.setdefault("differences", {})[name] = difference
