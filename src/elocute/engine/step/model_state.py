"""The weights and buffers, the optimizer and the average, however they are spread over ranks."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from elocute.engine.config import EngineConfig
from elocute.engine.optimizers.state import OptimizerState
from elocute.engine.parallel import strategies
from elocute.engine.parallel.dtensors import shard_like, whole
from elocute.engine.parallel.mesh import Mesh
from elocute.engine.parallel.pipeline import Pipeline
from elocute.engine.parallel.streamed import StreamedModel
from elocute.engine.step.blend import Blend
from elocute.engine.step.compiling import compile_blocks
from elocute.engine.step.ema import MovingAverage
from elocute.nn.meta_device import free_weights, is_placeholder
from elocute.runtime.errors import ElocuteError
from elocute.runtime.shard import Shard
from elocute.store.checkpoints import FIRST, FROZEN
from elocute.task.training import Task

Tensors = dict[str, Tensor]


class _Buffer(NamedTuple):
    module: nn.Module
    name: str
    tensor: Tensor

    def now(self) -> Tensor:
        """The module may have put a new tensor in its place. One of another kind is passed over."""
        old, new = self.tensor, getattr(self.module, self.name)
        is_alike = (new.shape, new.dtype, new.device) == (old.shape, old.dtype, old.device)
        return new if is_alike else old


def _joined(tensors: list[Tensor]) -> Tensor:
    return torch.cat([x.flatten() for x in tensors])


def _fill(tensors: list[Tensor], joined: Tensor) -> None:
    parts = joined.split([x.numel() for x in tensors])
    torch._foreach_copy_(tensors, [x.view_as(y) for x, y in zip(parts, tensors, strict=True)])


class Buffers:
    """Undoes what a forward pass does to a model's buffers, such as BatchNorm's statistics.

    Those of one type are copied together, since LoRA gives a model hundreds.
    """

    def __init__(self, model: nn.Module) -> None:
        self._slots = [
            (module, name)
            for module in model.modules()
            for name, _ in module.named_buffers(recurse=False)
        ]
        self._snapshot: list[tuple[list[_Buffer], Tensor]] = []  # with their values, end to end

    @torch.no_grad()
    def snapshot(self) -> None:
        by_kind: dict[tuple[torch.device, torch.dtype], list[_Buffer]] = {}
        for module, name in self._slots:
            buffer = _Buffer(module, name, getattr(module, name))
            by_kind.setdefault((buffer.tensor.device, buffer.tensor.dtype), []).append(buffer)
        self._snapshot = [(x, _joined([buffer.tensor for buffer in x])) for x in by_kind.values()]

    @torch.no_grad()
    def restore(self) -> None:
        for buffers, values in self._snapshot:
            _fill([buffer.tensor for buffer in buffers], values)
            for module, name, tensor in buffers:
                setattr(module, name, tensor)

    @torch.no_grad()
    def restore_unless(self, is_good: Tensor) -> None:
        """Without waiting for the device that `is_good` is on."""
        for buffers, values in self._snapshot:
            if values.device == is_good.device:
                tensors = [buffer.now() for buffer in buffers]
                _fill(tensors, _joined(tensors).where(is_good, values))

    @contextlib.contextmanager
    def unchanged(self) -> Iterator[None]:
        self.snapshot()
        yield
        self.restore()


def _gather(tensors: Tensors, shard: Shard) -> Tensors:
    """Whole copies on the CPU, of this process's shard of the names."""
    names = sorted(tensors)
    kept = {}
    names_in_shard = set(shard.of(names))
    for name in names:
        tensor = whole(tensors[name])
        if name in names_in_shard:
            kept[name] = tensor.to("cpu", copy=True, memory_format=torch.contiguous_format)
    return kept


class ModelState:
    def __init__(
        self,
        task: Task[Any],
        config: EngineConfig,
        device: torch.device,
        mesh: Mesh,
        dtype: torch.dtype,
    ) -> None:
        self._model = task.model
        self._device = device
        self._mesh = mesh
        self._writers = mesh.across("dp", "fsdp", "tp")  # of one pipeline stage's tensors
        self._streamed = None
        if mesh.is_sharded:
            self._streamed = StreamedModel(task.model, task.blocks(), mesh, device)
        if config.train.activation_checkpointing:
            strategies.checkpoint_activations(task.blocks())
        if config.train.compile:
            compile_blocks(task.blocks(), device)
        self.strategy: strategies.Strategy
        if mesh.is_sharded:
            self.strategy = self._shard(task, dtype)
        elif mesh.devices:
            mesh.broadcast_weights(task.model)
            self.strategy = strategies.DataParallel(task)
        else:
            self.strategy = strategies.Strategy(task)
        # With LoRA nearly all is frozen, which is worth storing apart from the checkpoints.
        constants = set(task.model.parameters() if config.train.lora.rank else task.constants())
        named = task.model.named_parameters()
        self.frozen = {name for name, x in named if x in constants and not x.requires_grad}
        self.optimizer_state = OptimizerState(config.optim, task.model)
        self.average = (
            MovingAverage(task.model, config.train) if config.train.ema_decay > 0 else None
        )
        shares = config.train.blend
        self.blend = Blend(task.model, shares[0]) if min(shares) < 1 else None

    def _shard(self, task: Task[Any], dtype: torch.dtype) -> strategies.Strategy:
        """In a new run rank 0 has the first weights, and hands them out one tensor at a time."""
        mesh = self._mesh
        first = self._model.state_dict()
        has_weights = mesh.from_rank_zero(not any(map(is_placeholder, self._model.parameters())))
        free_weights(self._model)
        strategy: strategies.Strategy
        if mesh.size("pp") > 1:
            strategy = Pipeline(task, mesh, self._device, dtype)
        else:
            strategy = strategies.Sharded(task, mesh, dtype)
        if not has_weights:
            return strategy
        current = self._model.state_dict()
        for name in list(first):
            values = first.pop(name).contiguous()
            torch.distributed.broadcast(values, 0)
            if name in current:
                current[name].copy_(shard_like(values, current[name]))
        return strategy

    def update(self, is_good: Tensor | None = None) -> None:
        """`is_good` is given if the device is to skip a bad step, without the host knowing."""
        self.optimizer_state.optimizer.step()
        if self.average:
            self.average.update(is_good)

    def weights(self, averaged: bool) -> Tensors:
        """They are not copied, and may be sharded."""
        live = self._model.state_dict(keep_vars=True)
        average = self.average if averaged else None
        return {name: (average.of(x) if average else x).detach() for name, x in live.items()}

    def inference_weights(self) -> Tensors:
        """Averaged and blended, if the run does either."""
        weights = self.weights(averaged=True)
        if not self.blend:
            return weights
        live = self._model.state_dict(keep_vars=True)
        return {name: self.blend.of(live[name], x) for name, x in weights.items()}

    @contextlib.contextmanager
    def in_eval_mode(self) -> Iterator[Any]:
        try:
            yield self._model.eval()
        finally:
            self._model.train()

    @contextlib.contextmanager
    def for_validation(self) -> Iterator[tuple[Any, Shard]]:
        """The model with its inference weights, and this process's part of the examples."""
        self._broadcast_buffers()
        if self._streamed:
            with self._streamed.holding(self.inference_weights()) as model_and_shard:
                yield model_and_shard
            return
        averaged = self.average.applied() if self.average else contextlib.nullcontext()
        blended = self.blend.applied() if self.blend else contextlib.nullcontext()
        with averaged, blended, self.in_eval_mode() as model:
            yield model, self._mesh.world

    def _broadcast_buffers(self) -> None:
        """BatchNorm's statistics differ between the processes; rank 0's are the run's."""
        if not self._mesh.devices or self._mesh.size("pp") > 1:
            return
        stored = self._model.state_dict()
        for name, buffer in self._model.named_buffers():
            if name in stored:
                torch.distributed.broadcast(buffer, 0)
                if self.average:
                    torch.distributed.broadcast(self.average.of(buffer), 0)

    def tensors(self) -> dict[str, Tensors]:
        """A copy of this process's part of a checkpoint, by the name of each group's file."""
        self._broadcast_buffers()
        groups = {
            "model": self._without_frozen(self.weights(averaged=False)),
            "optimizer": self.optimizer_state.tensors(),
        }
        if self.average:
            groups["ema"] = self._without_frozen(self.weights(averaged=True))
        if self.blend:
            groups["blend"] = self._without_frozen(self.inference_weights())
        return {group: _gather(x, self._writers) for group, x in groups.items()}

    def constant_tensors(self) -> Iterator[tuple[str, Tensors]]:
        """This process's part of each group that is stored once, for all checkpoints."""
        if self.frozen:
            weights = self.weights(averaged=False)
            yield FROZEN, _gather({name: weights[name] for name in self.frozen}, self._writers)
        if self.blend:
            yield FIRST, _gather(self.blend.first_weights(), self._writers)

    def _without_frozen(self, weights: Tensors) -> Tensors:
        return {name: x for name, x in weights.items() if name not in self.frozen}

    def load(self, groups: dict[str, Tensors]) -> None:
        """From whole tensors. Weights that they lack stay as they are."""
        current = self._model.state_dict()
        for name, stored in groups["model"].items():
            if name in current and stored.shape != current[name].shape:
                raise ElocuteError(
                    f"{name} is {list(stored.shape)} in the checkpoint but "
                    f"{list(current[name].shape)} in the model; undo any edit of the run's "
                    "tokenizer, vocabulary or labels"
                )
        for name, stored in groups["model"].items():
            if name in current:
                current[name].copy_(shard_like(stored, current[name]))
        self.optimizer_state.load(groups.get("optimizer", {}))
        if self.average:
            self.average.load(groups.get("ema", {}))
        if self.blend:
            self.blend.load(groups.get(FIRST, {}))
