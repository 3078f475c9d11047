"""Steps whose losses the host reads later, so that the device never runs out of work."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from elocute.engine.step.loss_scale import DeviceLossScale
from elocute.engine.step.step import StepReport, Tensors, TrainStep, Values
from elocute.runtime.devices import tensor_bytes

_MOST_UNREAD = 10  # steps
_MOST_KEPT_BYTES = 2**27  # of a batch that is kept until then, to look for a bad example in


class _Unread(NamedTuple):
    step: int
    culprits: Callable[[], list[str]]
    names: Sequence[str]
    numbers: Tensor  # one for each name, then this process's loss, and 1 if the scale backed off


class LateStep(TrainStep[Any]):
    """The device clips the gradient, and skips a step that is not finite, by itself.

    The weights do not depend on when the host reads.
    """

    most_unread = _MOST_UNREAD
    scale: DeviceLossScale

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.scale = DeviceLossScale(self.scale.enabled, self.device)
        self._unread: list[_Unread] = []

    def run(self, batch: Any) -> StepReport:
        lr = self._begin_step()
        terms, work = self._global_terms(batch)
        if not terms:
            read = [*self.read(), self._skip("no example could be used", [])]
            return StepReport(read, lr, work, batch)
        self.buffers.note()
        self._update_unless_bad(self.accumulate(batch, terms), batch)
        self.optimizer.zero_grad()
        return StepReport(self._read_if_due(), lr, work, batch)

    @torch.no_grad()
    def _update_unless_bad(self, losses: Tensors, batch: Any) -> None:
        gradients, square = self._gradients()
        own = torch.stack([*losses.values()])
        parts = (own, self._counts_data), (square[None], self._counts_norm)
        totals = torch.cat([x if counts else torch.zeros_like(x) for x, counts in parts])
        self.mesh.add_up(totals)
        norm = totals[-1].sqrt()
        is_good = totals.isfinite().all()
        limit = self._config.optim.clip_norm
        if gradients and limit is not None:
            torch._foreach_mul_(gradients, (limit / norm).clamp_max(1))
        self.buffers.restore_unless(is_good)
        self._update_if(is_good, gradients)
        has_backed_off = self.scale.after_step(is_good, totals[0].isfinite())
        numbers = torch.cat([totals[:-1], torch.stack([norm, own[0], has_backed_off.float()])])
        culprits: Callable[[], list[str]] = functools.partial(self._culprits, batch)
        if tensor_bytes(batch) > _MOST_KEPT_BYTES:
            culprits = self.task.names(batch).copy
        self._unread.append(_Unread(self._position.step, culprits, [*losses, "grad_norm"], numbers))

    def _update_if(self, is_good: Tensor, gradients: list[Tensor]) -> None:
        if self._config.optim.skips_on_device:
            self.optimizer.found_inf = (~is_good).float()  # type: ignore[attr-defined]
            self.state.update()
        elif is_good:  # a wait
            self.state.update()

    def _read_if_due(self) -> list[Values]:
        is_due = any(map(self._position.at_multiple, (self.most_unread, *self.read_intervals)))
        return self.read() if is_due else []

    def read(self) -> list[Values]:
        unread, self._unread = self._unread, []
        numbers = iter(self._numbers([x.numbers for x in unread]) if unread else ())
        return [self._judged(x, [next(numbers) for _ in range(len(x.numbers))]) for x in unread]

    def _numbers(self, steps: list[Tensor]) -> list[float]:
        return torch.cat(steps).tolist()

    def _judged(self, unread: _Unread, numbers: list[float]) -> Values:
        *totals, own_loss, has_backed_off = numbers
        values = dict(zip(unread.names, totals, strict=True))
        if all(map(math.isfinite, totals)):
            self.skipped_in_a_row = 0
            return values
        if has_backed_off:
            return {}
        with self.buffers.unchanged():
            return self._skip_not_finite(unread.step, unread.culprits, values["loss"], own_loss)
