"""How a model lies on the processes, and how gradients come to be in it."""

import contextlib
import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from elocute.errors import ElocuteError
from elocute.parallel.team import Team

Sums = dict[str, Tensor]
Weigh = Callable[[int, Sums], Tensor]  # a piece's number and its sums -> what to differentiate
Context = Callable[[], contextlib.AbstractContextManager[Any]]


class Divisible(Protocol):
    """What a layout asks of any task."""

    @property
    def model(self) -> nn.Module: ...

    def blocks(self) -> list[nn.Module]: ...

    def loss_sums(self, piece: Any) -> Sums: ...


class Root(nn.Module):
    """torch's wrappers act on `forward`, and a task calls its model's parts as it likes."""

    work: Callable[..., Any]

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, *inputs: Tensor, **named: Tensor) -> Any:
        return self.work(*inputs, **named)


def recompute(blocks: list[nn.Module]) -> None:
    """In place of wrapping them, which would change the parameters' names."""
    for block in blocks:
        block.forward = functools.partial(checkpoint, block.forward, use_reentrant=False)


class Layout:
    """The whole model in one process."""

    is_whole = True
    fewest_pieces = 1
    tied: Sequence[str] = ()  # parameters that the first stage holds too, if this is the last

    def __init__(self, task: Divisible) -> None:
        self.task = task

    def backward(
        self, pieces: Sequence[Any], weigh: Weigh, context: Context, alone: bool = False
    ) -> None:
        """With `alone`, gradients need not be shared."""
        for index, piece in enumerate(pieces):
            with context():
                sums = self._forward(piece)
            weigh(index, sums).backward()

    def _forward(self, piece: Any) -> Sums:
        return self.task.loss_sums(piece)


class Replicated(Layout):
    """The whole model in each process."""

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
        self, pieces: Sequence[Any], weigh: Weigh, context: Context, alone: bool = False
    ) -> None:
        if alone:
            super().backward(pieces, weigh, context)
            return
        for index, piece in enumerate(pieces):
            self._wrapped.module.work = lambda _, piece=piece: self.task.loss_sums(piece)
            with self._wrapped.no_sync() if index < len(pieces) - 1 else contextlib.nullcontext():
                with context():
                    sums = self._wrapped(torch.empty(0))
                weigh(index, sums).backward()


class Sharded(Layout):
    """By tensor parallelism, by FSDP, or by both."""

    is_whole = False

    def __init__(self, task: Divisible, team: Team) -> None:
        from torch.distributed.fsdp import fully_shard
        from torch.distributed.tensor import parallel

        super().__init__(task)
        self._root = Root(task.model)
        if team.degree("tp") > 1:
            plan = getattr(task, "tensor_plan", lambda _: None)(team.degree("tp"))
            if not plan:
                raise ElocuteError("parallel.tp is for one BERT or ERNIE; use parallel.shard")
            styles = {"column": parallel.ColwiseParallel, "row": parallel.RowwiseParallel}
            for block in task.blocks():
                own = {name: styles[style]() for name, style in plan.items()}
                parallel.parallelize_module(block, team.mesh["tp"], own)
        if team.across("dp", "shard").count > 1:
            mesh = team.mesh["dp", "shard"] if team.degree("dp") > 1 else team.mesh["shard"]
            for module in (*task.blocks(), self._root):
                fully_shard(module, mesh=mesh)

    def _forward(self, piece: Any) -> Sums:
        self._root.work = lambda: self.task.loss_sums(piece)
        return self._root()
