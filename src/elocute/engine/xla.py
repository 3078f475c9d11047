"""Steps on an XLA device. Each is one compiled graph, and the host seldom waits for one."""

import math
from typing import Any

import torch
from torch import Tensor

from elocute.engine.step import StepReport, TrainStep
from elocute.errors import import_extra


def torch_xla() -> Any:
    return import_extra("torch_xla", "tpu", "parallel.strategy=tpu")


class XlaStep(TrainStep[Any]):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._xla = torch_xla()
        self._unread: list[dict[str, Tensor]] = []

    def run(self, batch: Any) -> StepReport:
        lr = self._begin_step()
        self._xla.manual_seed(torch.initial_seed() % 2**63)
        losses = self.accumulate(batch)
        gradients, square = self._gradients()
        norm = square.sqrt()
        limit = self._config.optim.clip_norm
        self._update_if((norm + losses["loss"]).isfinite(), gradients, (limit or math.inf) / norm)
        self.optimizer.zero_grad()
        self._unread.append(losses | {"grad_norm": norm})
        self._xla.sync()

        at = self._position
        report = StepReport({}, lr, self.task.work(batch), batch, steps=0)
        is_due = len(self._unread) >= self._config.parallel.tpu_steps_per_loop
        if is_due or at.at_multiple(self._config.train.log_every) or at.step >= at.total_steps:
            return self._read(report)
        return report

    @torch.no_grad()
    def _update_if(self, is_finite: Tensor, gradients: list[Tensor], clip_factor: Tensor) -> None:
        """The device undoes a bad step by itself, since asking it would mean waiting for it."""
        for gradient in gradients:
            gradient.copy_(torch.where(is_finite, gradient * clip_factor.clamp_max(1), 0))
        moments = [x for slots in self.optimizer.state.values() for x in slots.values() if x.dim()]
        held = [*self.parameters, *moments]
        before = [x.clone() for x in held]
        self.state.update()
        for tensor, old in zip(held, before, strict=True):
            tensor.copy_(torch.where(is_finite, tensor, old))

    def _read(self, report: StepReport) -> StepReport:
        steps = [{name: x.item() for name, x in step.items()} for step in self._unread]
        good = []
        self._unread = []
        for values in steps:
            if all(map(math.isfinite, values.values())):
                good.append(values)
                self.skipped_in_a_row = 0
            else:
                self._skip(f"it, or one of the {len(steps) - 1} before it, was not finite", [])
        columns: dict[str, list[float]] = {}
        for values in good:
            for name, value in values.items():
                columns.setdefault(name, []).append(value)
        means = {name: sum(column) / len(column) for name, column in columns.items()}
        return report._replace(values=means, steps=len(good), skipped=len(steps) - len(good))
