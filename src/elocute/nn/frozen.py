"""A second model beside the one that is trained, such as a teacher."""

from typing import Any, Self

import torch
from torch import nn


class FrozenModel:
    """Holds a model on a device, in evaluation mode and without gradients.

    It is no `nn.Module`, so torch never finds it within the module that holds it. It is not saved,
    copied, sharded, optimised or put in training mode.
    """

    model: Any
    """The model itself."""

    def __init__(self, model: nn.Module, device: torch.device) -> None:
        self.model = model.to(device).eval().requires_grad_(False)

    def __deepcopy__(self, memo: object) -> Self:
        return self
