"""A model in stages, on torch's one-forward-one-backward schedule."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

import torch
from torch import Tensor, distributed
from torch.nn import functional

from elocute.engine.parallel.dtensors import local
from elocute.engine.parallel.mesh import Mesh
from elocute.engine.parallel.strategies import MakeContext, Sharded, Sums, Weigh
from elocute.runtime.errors import ElocuteError
from elocute.task.training import Task

_TOKENS_STEP = 256


@runtime_checkable
class Staged(Protocol):
    """What a pipeline asks of a task. Every stage is given the same micro-batches."""

    def keep_stage(self, index: int, count: int) -> list[str]:
        """Drops the other stages' modules. Returns the parameters that both ends keep."""

    def stage_shape(self, micro_batch: Any) -> tuple[int, int]:
        """The tokens and the width of the activations that pass from stage to stage."""

    def stage_forward(self, micro_batch: Any, x: Tensor) -> Tensor | Sums:
        """The first stage ignores `x`; the last returns the loss's sums."""


class _Shapes(NamedTuple):
    """The shapes that the schedule was built for."""

    micro_batches: int
    tokens: int
    width: int


class Pipeline(Sharded):
    def __init__(
        self, task: Task[Any], mesh: Mesh, device: torch.device, dtype: torch.dtype
    ) -> None:
        if not isinstance(task, Staged):
            raise ElocuteError("parallel.pp is for pretraining one model; use parallel.fsdp")
        self._staged = task
        self._device = device
        self._group = mesh.devices.get_group("pp")
        self._index = mesh.rank_along("pp")
        self.fewest_micro_batches = mesh.size("pp")
        self._is_last = self._index == self.fewest_micro_batches - 1
        self._tied_at_ends = task.keep_stage(self._index, self.fewest_micro_batches)
        self.tied = self._tied_at_ends if self._is_last else ()
        super().__init__(task, mesh, dtype)
        # Every process takes part in making every group.
        pairs = mesh.devices.mesh.movedim(1, -1)[..., [0, -1]].reshape(-1, 2).tolist()
        self._ends = distributed.new_subgroups_by_enumeration(pairs)[0]
        self._shapes = _Shapes(0, 0, 0)
        self._schedule: Any = None

    def _build_schedule(self, count: int, tokens: int, width: int) -> None:
        """torch's stages have fixed shapes, so activations travel padded to the longest so far."""
        from torch.distributed.pipelining import PipelineStage, Schedule1F1B

        if count == self._shapes.micro_batches and tokens <= self._shapes.tokens:
            return
        self._shapes = _Shapes(count, math.ceil(tokens / _TOKENS_STEP) * _TOKENS_STEP, width)
        passed = torch.empty(1, self._shapes.tokens, width, device=self._device, requires_grad=True)
        stage = PipelineStage(
            self._root,
            self._index,
            self.fewest_micro_batches,
            self._device,
            input_args=passed if self._index else passed.new_empty(1, 0, 0).detach(),
            output_args=passed.new_empty(1).requires_grad_() if self._is_last else passed,
            group=self._group,
        )
        self._schedule = Schedule1F1B(stage, count, lambda loss, _: loss.sum(), scale_grads=False)

    def backward(self, micro_batches: Sequence[Any], weigh: Weigh, context: MakeContext) -> None:
        shapes = [self._staged.stage_shape(micro_batch) for micro_batch in micro_batches]
        self._build_schedule(len(micro_batches), *max(shapes))

        def work(x: Tensor, number: Tensor) -> Tensor:
            index = int(number)
            tokens, _ = shapes[index]
            with context():
                out = self._staged.stage_forward(micro_batches[index], x[0, :tokens])
            if isinstance(out, dict):
                return weigh(index, out)[None]
            return functional.pad(out.float(), (0, 0, 0, self._shapes.tokens - len(out)))[None]

        self._root.work = work
        numbers = torch.arange(len(micro_batches))
        inputs = []
        if self._index == 0:
            inputs.append(torch.empty(len(micro_batches), 0, 0, device=self._device))
        self._schedule.step(*inputs, target=numbers if self._is_last else None, number=numbers)
        for name in self._tied_at_ends:
            if (gradient := self.task.model.get_parameter(name).grad) is not None:
                distributed.all_reduce(local(gradient), group=self._ends)
