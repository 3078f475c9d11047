"""fp16's gradients underflow unless the loss is scaled up first."""

from dataclasses import dataclass

_FIRST_SCALE = 2.0**16
_STEPS_BEFORE_DOUBLING = 2000


@dataclass
class LossScale:
    """Goes by the gradient's global norm, so that all processes keep the same scale."""

    enabled: bool
    good_steps: int = 0

    def __post_init__(self) -> None:
        self.value = _FIRST_SCALE if self.enabled else 1.0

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
