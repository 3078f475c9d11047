"""An exponential moving average of the weights."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from elocute.engine.config import TrainConfig
from elocute.engine.parallel.dtensors import local, shard_like


class MovingAverage:
    """With the ramp, the decay at update t is `min(decay, (1 + t) / (10 + t))`."""

    def __init__(self, model: nn.Module, config: TrainConfig) -> None:
        self._decay = config.ema_decay
        self._ramps = config.ema_ramp
        self.updates: Any = 0  # a tensor, if the device decides which steps count
        self._live: dict[str, Tensor] = {
            name: p for name, p in model.named_parameters() if p.requires_grad
        }
        if config.ema_decay_moving_vars:
            stored = model.state_dict()
            buffers = ((name, b) for name, b in model.named_buffers() if name in stored)
            self._live |= {name: b for name, b in buffers if b.is_floating_point()}
        self._averages = {name: value.detach().clone() for name, value in self._live.items()}
        self._names = {id(value): name for name, value in self._live.items()}

    def of(self, live: Tensor) -> Tensor:
        """The average of one of the model's tensors; if it has none, the tensor itself."""
        return self._averages[self._names[id(live)]] if id(live) in self._names else live

    @torch.no_grad()
    def update(self, is_good: Tensor | None = None) -> None:
        """Parameters that the step left without a gradient, as another task's, are passed over.

        If `is_good` is false, the average and its ramp stay as they are. The host does not read it.
        """
        names = [n for n, x in self._live.items() if x.grad is not None or not x.requires_grad]
        averages = [local(self._averages[name]) for name in names]
        live = [local(self._live[name]) for name in names]
        self.updates += 1 if is_good is None else is_good.long()
        ramp = self.updates / (9 + self.updates)
        if is_good is None:
            decay = min(self._decay, ramp) if self._ramps else self._decay
            torch._foreach_lerp_(averages, live, 1 - decay)
            return
        # `lerp` takes no weight from the device.
        decay = ramp.clamp_max(self._decay) if self._ramps else self._decay
        torch._foreach_sub_(averages, live)
        torch._foreach_mul_(averages, torch.where(is_good, decay, 1.0))
        torch._foreach_add_(averages, live)

    @contextlib.contextmanager
    def applied(self) -> Iterator[None]:
        """The model holds the averages meanwhile."""
        self._swap()
        try:
            yield
        finally:
            self._swap()

    @torch.no_grad()
    def _swap(self) -> None:
        # By copying: cuDNN's LSTM needs its weights to stay where they are.
        for name, live in self._live.items():
            held = live.clone()
            live.copy_(self._averages[name])
            self._averages[name].copy_(held)

    def load(self, weights: dict[str, Tensor]) -> None:
        """An average that `weights` lacks starts from the model's current value."""
        for name, average in self._averages.items():
            value = shard_like(weights[name], average) if name in weights else self._live[name]
            average.copy_(value.detach())
