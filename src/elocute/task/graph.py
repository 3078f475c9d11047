"""A function of a model, as an exporter takes it."""

from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

Axes = dict[int, str]
BATCH_AXIS: Axes = {0: "batch"}
SCORES = {"scores": BATCH_AXIS}  # a classifier's outputs
Sampler = Callable[[int, int], tuple[Tensor, ...]]  # a batch size and a length -> inputs


class Function(nn.Module):
    """Calls `function(model, *inputs)`, and gives a tuple."""

    def __init__(self, model: nn.Module, function: Callable[..., Any]) -> None:
        super().__init__()
        self.model = model
        self._function = function

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        outputs = self._function(self.model, *inputs)
        return (outputs,) if isinstance(outputs, Tensor) else tuple(outputs)


class Graph(NamedTuple):
    """One exported file: a module, its named inputs and outputs, and inputs to try it on."""

    name: str
    """The file's, without a suffix."""
    module: nn.Module
    """Takes the inputs in order, and gives a tuple of the outputs."""
    inputs: dict[str, Axes]
    """Each one's name, and the names of those of its axes that may vary."""
    outputs: dict[str, Axes]
    """Likewise."""
    sample: Sampler
    """Makes inputs from a batch size and a length."""
    is_quantizable: bool = True
    is_recurrent: bool = False
    metadata: Mapping[str, Any] = MappingProxyType({})
    """Stored in the file."""
    feed: Callable[[Any], Mapping[str, Tensor]] | None = None
    """Makes the named inputs of one real example, by which a quantiser is calibrated."""


def sample_lengths(batch: int, longest: int) -> Tensor:
    """Lengths that differ, so that padding is tried too."""
    return torch.linspace(longest, 0.6 * longest, batch).long()
