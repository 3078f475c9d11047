"""How a model lies on the processes, and how gradients come to be in it."""

import contextlib
import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from elocute.engine.parallel.mesh import Mesh
from elocute.errors import ElocuteError
from elocute.task.training import Task

Sums = dict[str, Tensor]
Weigh = Callable[
    [int, Sums], Tensor
]  # a micro-batch's number and its sums -> what to differentiate
Context = Callable[[], contextlib.AbstractContextManager[Any]]


class Root(nn.Module):
    """torch's wrappers act on `forward`, and a task calls its model's parts as it likes."""

    work: Callable[..., Any]

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, *inputs: Tensor, **named: Tensor) -> Any:
        return self.work(*inputs, **named)


def checkpoint_activations(blocks: list[nn.Module]) -> None:
    """In place of wrapping them, which would change the parameters' names."""
    for block in blocks:
        block.forward = functools.partial(checkpoint, block.forward, use_reentrant=False)


class Strategy:
    """The whole model in one process."""

    is_whole = True
    fewest_micro_batches = 1
    tied: Sequence[str] = ()  # parameters that the first stage holds too, if this is the last

    def __init__(self, task: Task[Any]) -> None:
        self.task = task

    def backward(
        self, micro_batches: Sequence[Any], weigh: Weigh, context: Context, alone: bool = False
    ) -> None:
        """With `alone`, gradients need not be shared."""
        for index, micro_batch in enumerate(micro_batches):
            with context():
                sums = self._forward(micro_batch)
            weigh(index, sums).backward()

    def _forward(self, micro_batch: Any) -> Sums:
        return self.task.loss_sums(micro_batch)


class DataParallel(Strategy):
    """DDP: the whole model in each process."""

    @functools.cached_property
    def _wrapped(self) -> nn.parallel.DistributedDataParallel:
        """Not before the first step: DDP would remember which parameters a trial had used."""
        root = Root(self.task.model)
        # Looking for unused parameters also fixes DDP's buckets, and so the order of its sums
        # after a resume. It complains if it finds none.
        root.unused = nn.Parameter(next(root.parameters()).new_zeros(1))
        warnings.filterwarnings("ignore", "Grad strides do not match")  # on axes of size 1
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            return nn.parallel.DistributedDataParallel(
                root, find_unused_parameters=True, broadcast_buffers=False, init_sync=False
            )

    def backward(
        self, micro_batches: Sequence[Any], weigh: Weigh, context: Context, alone: bool = False
    ) -> None:
        if alone:
            super().backward(micro_batches, weigh, context)
            return
        for index, micro_batch in enumerate(micro_batches):
            self._wrapped.module.work = lambda _, micro_batch=micro_batch: self.task.loss_sums(
                micro_batch
            )
            with (
                self._wrapped.no_sync()
                if index < len(micro_batches) - 1
                else contextlib.nullcontext()
            ):
                with context():
                    sums = self._wrapped(torch.empty(0))
                weigh(index, sums).backward()


class Sharded(Strategy):
    """By tensor parallelism, by FSDP, or by both."""

    is_whole = False

    def __init__(self, task: Task[Any], mesh: Mesh) -> None:
        from torch.distributed.fsdp import fully_shard
        from torch.distributed.tensor import parallel

        super().__init__(task)
        self._root = Root(task.model)
        if mesh.size("tp") > 1:
            plan = task.tensor_parallel_plan(mesh.size("tp"))
            if not plan:
                raise ElocuteError("parallel.tp is for one BERT or ERNIE; use parallel.fsdp")
            styles = {"column": parallel.ColwiseParallel, "row": parallel.RowwiseParallel}
            for block in task.blocks():
                block_plan = {name: styles[style]() for name, style in plan.items()}
                parallel.parallelize_module(block, mesh.devices["tp"], block_plan)
        if mesh.across("dp", "fsdp").count > 1:
            devices = mesh.devices["dp", "fsdp"] if mesh.size("dp") > 1 else mesh.devices["fsdp"]
            for module in (*task.blocks(), self._root):
                fully_shard(module, mesh=devices)

    def _forward(self, micro_batch: Any) -> Sums:
        self._root.work = lambda: self.task.loss_sums(micro_batch)
        return self._root()
