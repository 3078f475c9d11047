"""The precision of training, fp16's loss scale, and whether its algorithms are repeatable."""

import contextlib
import os
from collections.abc import Iterator

import torch
from torch import Tensor, nn

from elocute.runtime.devices import PRECISIONS, has_bfloat16
from elocute.runtime.messages import log

_DTYPES = PRECISIONS | {"amp": torch.float16, "tf32": torch.float32}
_FIRST_SCALE = 2.0**16
_STEPS_BEFORE_DOUBLING = 2000


def choose_dtype(precision: str, device: torch.device) -> torch.dtype:
    if precision == "amp" and device.type != "cuda":
        log.warning("fp16 is asked for where there is a GPU; with none, training is in fp32")
    elif precision == "tf32" and device.type != "cuda":
        log.warning("train.precision=tf32 needs a GPU; with none, training is in fp32")
    elif precision != "auto":
        return _DTYPES[precision]
    if device.type != "cuda":
        return torch.float32
    return torch.bfloat16 if has_bfloat16(device) else torch.float16


def needs_loss_scale(model: nn.Module, dtype: torch.dtype, device: torch.device) -> bool:
    """Under any autocast, cuDNN runs torch's recurrent layers in fp16. A plugin may have some."""
    if dtype != torch.bfloat16 or device.type != "cuda":
        return dtype == torch.float16
    recurrent = (module for module in model.modules() if isinstance(module, nn.RNNBase))
    return not all(getattr(module, "avoids_fp16", False) for module in recurrent)


@contextlib.contextmanager
def casting_frozen_weights_once(model: nn.Module) -> Iterator[None]:
    """For a search, under `no_grad`. Autocast keeps its copy only of a weight that needs a
    gradient, and would cast a frozen decoder anew at every token."""
    frozen = [p for p in model.parameters() if p.is_floating_point() and not p.requires_grad]
    for parameter in frozen:
        parameter.requires_grad_(True)
    try:
        yield
    finally:
        for parameter in frozen:
            parameter.requires_grad_(False)


@contextlib.contextmanager
def tf32_products(enabled: bool) -> Iterator[None]:
    products = torch.backends.cuda.matmul
    before = products.fp32_precision
    if not enabled or before == "tf32":
        yield
        return
    # This sets `fp32_precision` too. The reverse does not hold, and the compiler reads both.
    products.allow_tf32 = True
    try:
        yield
    finally:
        products.allow_tf32 = False
        products.fp32_precision = before


@contextlib.contextmanager
def deterministic_algorithms(enabled: bool) -> Iterator[None]:
    if not enabled or torch.are_deterministic_algorithms_enabled():
        yield
        return
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


class LossScale:
    """fp16's gradients underflow unless the loss is scaled up first.

    It goes by the gradient's global norm, so that all processes keep the same scale. It is kept on
    the device, so that the host need not wait to change it.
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
