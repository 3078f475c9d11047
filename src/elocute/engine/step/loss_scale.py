"""fp16's gradients underflow unless the loss is scaled up first."""

import torch
from torch import Tensor

_FIRST_SCALE = 2.0**16
_STEPS_BEFORE_DOUBLING = 2000


class LossScale:
    """Goes by the gradient's global norm, so that all processes keep the same scale.

    It is kept on the device, so that the host need not wait to change it.
    """

    value: Tensor | float = 1.0
    _good_steps: Tensor

    def __init__(self, enabled: bool, device: torch.device) -> None:
        self.enabled = enabled
        self._zero = torch.zeros(1, device=device)
        self.load([_FIRST_SCALE, 0])

    def update(self, totals: Tensor) -> Tensor:
        """`totals` begin with the loss, and end with the gradient's squared norm.

        Returns [1.0] if it has backed off, because only the gradient has overflowed, or else [0.0].
        """
        if not self.enabled:
            return self._zero
        is_good = totals.isfinite().all()
        backs_off = ~is_good & totals[0].isfinite() & (self.value > 1)
        good_steps = self._good_steps + is_good
        doubles = good_steps == _STEPS_BEFORE_DOUBLING
        self.value = self.value * torch.where(backs_off, 0.5, torch.where(doubles, 2.0, 1.0))
        self._good_steps = torch.where(backs_off | doubles, 0, good_steps)
        return backs_off.float()[None]

    def state(self) -> list[float] | None:
        return [float(self.value), int(self._good_steps)] if self.enabled else None

    def load(self, state: list[float] | None) -> None:
        if state and self.enabled:
            self.value, self._good_steps = torch.tensor(state, device=self._zero.device)
