"""fp16's gradients underflow unless the loss is scaled up first."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

_FIRST_SCALE = 2.0**16
_STEPS_BEFORE_DOUBLING = 2000


@dataclass
class LossScale:
    """Goes by the gradient's global norm, so that all processes keep the same scale."""

    enabled: bool
    good_steps: Any = 0

    def __post_init__(self) -> None:
        self.value: Any = _FIRST_SCALE if self.enabled else 1.0

    def after_good_step(self) -> None:
        self.good_steps += self.enabled
        if self.good_steps == _STEPS_BEFORE_DOUBLING:
            self.value = 2 * self.value
            self.good_steps = 0

    def back_off(self) -> bool:
        """Whether a lower scale is left to try."""
        if self.value <= 1:
            return False
        self.value = self.value / 2
        self.good_steps = 0
        return True

    def state(self) -> list[float] | None:
        return [float(self.value), int(self.good_steps)] if self.enabled else None

    def load(self, state: list[float] | None) -> None:
        if state and self.enabled:
            self.value, self.good_steps = state


class DeviceLossScale(LossScale):
    """The same rule on tensors, which the host need not read."""

    def __init__(self, enabled: bool, device: torch.device) -> None:
        super().__init__(enabled)
        self._device = device
        self.load(self.state())

    def load(self, state: list[float] | None) -> None:
        if state and self.enabled:
            self.value, self.good_steps = torch.tensor(state, device=self._device)

    def after_step(self, is_good: Tensor, has_finite_loss: Tensor) -> Tensor:
        """Returns whether it has backed off."""
        if not self.enabled:
            return torch.zeros_like(is_good)
        backs_off = ~is_good & has_finite_loss & (self.value > 1)
        doubles = self.good_steps + is_good == _STEPS_BEFORE_DOUBLING
        self.value = self.value * torch.where(backs_off, 0.5, 1.0 + doubles)
        self.good_steps = (self.good_steps + is_good) * ~(backs_off | doubles)
        return backs_off
