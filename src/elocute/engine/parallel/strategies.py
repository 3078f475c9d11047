"""The parallel strategies: how a model is spread over processes, and its backward pass."""

import contextlib
import functools
import warnings
from collections.abc import Callable, Sequence
from typing import Any, cast

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from elocute.engine.parallel.mesh import Mesh
from elocute.nn.meta_device import materialize
from elocute.runtime.errors import ElocuteError
from elocute.task.training import Task

# To reduce once in a step, each process holds the whole gradient. Past this many parameters, that
# would undo what FSDP is for.
_MOST_UNREDUCED = 500_000_000
Sums = dict[str, Tensor]
# From a micro-batch's index and its loss sums, gives the loss to differentiate.
Weigh = Callable[[int, Sums], Tensor]
MakeContext = Callable[[], contextlib.AbstractContextManager[Any]]


class Root(nn.Module):
    """Runs `work` as its `forward`.

    DDP and FSDP hook into `forward`, while a task may call its model's parts directly.
    """

    work: Callable[..., Any]

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, *inputs: Tensor, **named: Tensor) -> Any:
        return self.work(*inputs, **named)


def _checkpointed(forward: Callable[..., Any], *inputs: Any, **named: Any) -> Any:
    if not torch.is_grad_enabled():  # it would read the random state, which no CUDA graph allows
        return forward(*inputs, **named)
    return checkpoint(forward, *inputs, use_reentrant=False, **named)


def checkpoint_activations(blocks: list[nn.Module]) -> None:
    """Replaces each block's `forward`, since a wrapper would change the parameters' names."""
    for block in blocks:
        block.forward = functools.partial(_checkpointed, block.forward)


class Strategy:
    """The whole model in one process."""

    is_whole = True
    gradient_copies = 0  # that it allocates at the first step
    fewest_micro_batches = 1
    tied: Sequence[str] = ()  # parameters that the first stage holds too, if this is the last

    def __init__(self, task: Task[Any]) -> None:
        self.task = task

    def unsynced(self) -> "Strategy":
        """For a backward pass whose gradients need not be averaged over the processes."""
        return self

    def backward(self, micro_batches: Sequence[Any], weigh: Weigh, context: MakeContext) -> None:
        for index, micro_batch in enumerate(micro_batches):
            self._begin_micro_batch(is_last=index == len(micro_batches) - 1)
            with context():
                sums = self._forward(micro_batch)
            weigh(index, sums).backward()

    def _begin_micro_batch(self, is_last: bool) -> None:
        pass

    def _forward(self, micro_batch: Any) -> Sums:
        return self.task.loss_sums(micro_batch)


class DataParallel(Strategy):
    """DDP: the whole model in each process."""

    gradient_copies = 1

    @functools.cached_property
    def _wrapped(self) -> nn.parallel.DistributedDataParallel:
        """Made at the first step, or DDP would remember which parameters the memory trial used."""
        root = Root(self.task.model)
        # Looking for unused parameters also fixes DDP's buckets, and so the order of its sums
        # after a resume. It complains if the last micro-batch uses them all.
        root.spare = nn.Parameter(next(root.parameters()).new_zeros(()))
        warnings.filterwarnings("ignore", "Grad strides do not match")  # on axes of size 1
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            return nn.parallel.DistributedDataParallel(
                root, find_unused_parameters=True, broadcast_buffers=False, init_sync=False
            )

    def unsynced(self) -> Strategy:
        return Strategy(self.task)

    def _begin_micro_batch(self, is_last: bool) -> None:
        self._wrapped.require_backward_grad_sync = is_last  # as its `no_sync` does
        if is_last:
            # If a parameter has no gradient in the whole step, the host waits for the GPU to learn
            # whether it has one in another process.
            self._wrapped.module.spare.backward()

    def _forward(self, micro_batch: Any) -> Sums:
        self._wrapped.module.work = lambda _: self.task.loss_sums(micro_batch)
        return self._wrapped(torch.empty(0))


def _forbid_flattening(model: nn.Module) -> None:
    """For cuDNN, an LSTM moves its weights to a buffer that FSDP would never update."""
    warnings.filterwarnings("ignore", "RNN module weights are not part of single contiguous")
    for module in model.modules():
        if isinstance(module, nn.RNNBase):
            vars(module)["flatten_parameters"] = lambda: None


class Sharded(Strategy):
    """The model is divided by tensor parallelism, by FSDP, or by both."""

    is_whole = False

    def __init__(self, task: Task[Any], mesh: Mesh, dtype: torch.dtype) -> None:
        """The model comes without weights. No more than one of its blocks is ever whole."""
        from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
        from torch.distributed.tensor import parallel

        super().__init__(task)
        self._root = Root(task.model)
        plan = task.tensor_parallel_plan(mesh.size("tp")) if mesh.size("tp") > 1 else {}
        if mesh.size("tp") > 1 and not plan:
            raise ElocuteError("parallel.tp is for one BERT or ERNIE; use parallel.fsdp")
        styles = {"column": parallel.ColwiseParallel, "row": parallel.RowwiseParallel}
        _forbid_flattening(task.model)
        has_fsdp = mesh.across("dp", "fsdp").count > 1
        size = sum(p.numel() for p in task.model.parameters() if p.requires_grad)
        self._reduces_once = has_fsdp and size <= _MOST_UNREDUCED
        # As in one process, the residual stream stays in float32. But on a CPU, a LayerNorm needs
        # inputs of its weights' type.
        casts_inputs = mesh.devices.device_type == "cpu"
        for module in (*task.blocks(), self._root):
            materialize(module)
            if plan and module is not self._root:
                block_plan = {name: styles[style]() for name, style in plan.items()}
                parallel.parallelize_module(module, mesh.devices["tp"], block_plan)
            if has_fsdp:
                axes = ("dp", "fsdp") if mesh.size("dp") > 1 else "fsdp"
                policy = MixedPrecisionPolicy()
                # BatchNorm wants weights of its statistics' type, and features want float32.
                has_buffers = bool(list(module.buffers()))
                if dtype != torch.float32 and module is not self._root and not has_buffers:
                    policy = MixedPrecisionPolicy(dtype, torch.float32, torch.float32, casts_inputs)
                fully_shard(module, mesh=mesh.devices[axes], mp_policy=policy)

    def _begin_micro_batch(self, is_last: bool) -> None:
        if self._reduces_once:
            cast(Any, self._root).set_requires_gradient_sync(is_last)

    def _forward(self, micro_batch: Any) -> Sums:
        self._root.work = lambda: self.task.loss_sums(micro_batch)
        return self._root()
