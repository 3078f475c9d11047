"""Steps on XLA's chips, which the host seldom waits for.

A micro-batch's gradient is one compiled program for each shape. The update is another, which is
the same for all.
"""

import copy
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from elocute.engine.parallel.strategies import Context, Strategy, Weigh
from elocute.engine.step import StepReport, TrainStep
from elocute.messages import log
from elocute.shard import WHOLE
from elocute.static_shapes import xla_module
from elocute.task.evaluation import Evaluation

_MANY_PROGRAMS = 200


def _launch_program() -> None:
    """Compiles what has been traced, unless it has been before, and starts it."""
    xla_module().sync()


class _ProgramPerMicroBatch(Strategy):
    def backward(
        self, micro_batches: Sequence[Any], weigh: Weigh, context: Context, alone: bool = False
    ) -> None:
        """The gradients are added up apart, or the first micro-batch would have its own program."""
        totals: dict[Tensor, Tensor] = {}
        _launch_program()
        for index, micro_batch in enumerate(micro_batches):
            with context():
                sums = self._forward(micro_batch)
            weigh(index, sums).backward()
            del sums
            _launch_program()
            for p in self.task.model.parameters():
                if p.grad is not None:
                    totals[p] = totals[p] + p.grad if p in totals else p.grad
                    p.grad = None
            _launch_program()
        for parameter, total in totals.items():
            parameter.grad = total


class XlaStep(TrainStep[Any]):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.state.strategy = _ProgramPerMicroBatch(self.task)
        self._on_host = copy.deepcopy(self.task.model).cpu().eval()
        self._unread: list[dict[str, Tensor]] = []
        self._has_warned = False

    @torch.no_grad()
    def validate(self) -> Evaluation:
        """On the host, since a search has new shapes at every token."""
        weights = self.state.weights(averaged=True)
        self._on_host.load_state_dict({name: x.cpu() for name, x in weights.items()})
        return self.task.validate(self._on_host, WHOLE)

    def run(self, batch: Any) -> StepReport:
        lr = self._begin_step()
        xla_module().manual_seed(torch.initial_seed() % 2**63)
        self.buffers.note()
        losses = self.accumulate(batch)
        gradients, square = self._gradients()
        norm = square.sqrt()
        limit = self._config.optim.clip_norm
        self._update_if((norm + losses["loss"]).isfinite(), gradients, (limit or math.inf) / norm)
        self.optimizer.zero_grad()
        self._unread.append(losses | {"grad_norm": norm})
        _launch_program()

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
        before = [(x, x.clone()) for x in (*self.parameters, *moments)]
        for buffer, old in self.buffers.noted:
            if buffer.device == self.device:
                buffer.copy_(torch.where(is_finite, buffer, old))
        self.state.update()
        for tensor, old in before:
            tensor.copy_(torch.where(is_finite, tensor, old))

    def _warn_of_compiling(self) -> None:
        programs = xla_module(".debug.metrics").counter_value("UncachedCompile") or 0
        if programs > _MANY_PROGRAMS and not self._has_warned:
            self._has_warned = True
            log.warning(
                "XLA has compiled %d programs: this model's shapes depend on its batches' "
                "contents, as Whisper's do, so it trains slowly on a TPU",
                programs,
            )

    def _read(self, report: StepReport) -> StepReport:
        self._warn_of_compiling()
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
