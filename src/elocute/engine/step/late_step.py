"""Steps whose losses the host reads later, so that the device never runs out of work.

The host reads them every ten steps, at each log line and before each save. These still make it
wait:

- In each micro-batch: the transducer loss, for the number of nodes that have a gradient; torch's
  CTC loss; and the attention mask of the wav2vec2 family.
- In each step: `rmsprop` or a plugin's optimizer; DDP, if a parameter is unused; an LSTM of several
  layers with dropout, which is seeded anew; and a callback that has `on_step`.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from elocute.engine.step.step import TrainStep
from elocute.runtime.devices import tensor_bytes

_MOST_KEPT_BYTES = 2**27  # of a batch that is kept until it is read, to look for a bad example in


class LateStep(TrainStep[Any]):
    """The device clips the gradient, and skips a step that is not finite, by itself.

    The weights do not depend on when the host reads.
    """

    most_unread = 10

    def _clip_and_apply(self, gradients: list[Tensor], totals: Tensor) -> None:
        is_good = totals.isfinite().all()
        limit = self._config.optim.clip_norm
        if gradients and limit is not None:
            torch._foreach_mul_(gradients, (limit / totals[-1].sqrt()).clamp_max(1))
        self.buffers.restore_unless(is_good)
        self._update_if(is_good, gradients)

    def _update_if(self, is_good: Tensor, gradients: list[Tensor]) -> None:
        if self._config.optim.skips_on_device:
            self.optimizer.found_inf = (~is_good).float()  # type: ignore[attr-defined]
            self.state.update(is_good)
        elif is_good:  # the host waits here
            self.state.update()

    def _culprit_finder(self, batch: Any) -> Callable[[], list[str]]:
        if tensor_bytes(batch) > _MOST_KEPT_BYTES:
            return self.task.names(batch).copy
        return super()._culprit_finder(batch)
