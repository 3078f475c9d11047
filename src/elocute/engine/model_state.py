"""The weights, their optimizer and their average, however they are spread over processes."""

import contextlib
import copy
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from elocute.engine.config import EngineConfig
from elocute.engine.ema import MovingAverage
from elocute.engine.optimizers.state import OptimizerState
from elocute.engine.parallel import strategies
from elocute.engine.parallel.dtensors import spread_like, whole
from elocute.engine.parallel.mesh import Mesh
from elocute.engine.parallel.pipeline import Pipeline
from elocute.errors import ElocuteError
from elocute.shard import WHOLE, Shard
from elocute.task.training import Task

Tensors = dict[str, Tensor]


def _gathered(tensors: Tensors, shard: Shard) -> Tensors:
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
        self, task: Task[Any], config: EngineConfig, device: torch.device, mesh: Mesh
    ) -> None:
        self._model = task.model
        self._device = device
        self._mesh = mesh
        is_divided = mesh.world.count > mesh.size("dp")
        # Validation runs on a plain copy, which waits in the host's memory.
        self._plain = copy.deepcopy(task.model).cpu().eval() if is_divided else None
        if config.train.activation_checkpointing:
            strategies.checkpoint_activations(task.blocks())
        self.strategy: strategies.Strategy
        if mesh.size("pp") > 1:
            self.strategy = Pipeline(task, mesh, device)
        elif is_divided:
            self.strategy = strategies.Sharded(task, mesh)
        elif mesh.devices:
            self.strategy = strategies.DataParallel(task)
        else:
            self.strategy = strategies.Strategy(task)
        # With LoRA nearly all is frozen, which is worth storing apart from the checkpoints.
        parameters = task.model.named_parameters() if config.train.lora.rank else ()
        self.frozen = {name for name, parameter in parameters if not parameter.requires_grad}
        self.optimizer_state = OptimizerState(config.optim, task.model)
        self.average = (
            MovingAverage(task.model, config.train) if config.train.ema_decay > 0 else None
        )

    def update(self) -> None:
        self.optimizer_state.optimizer.step()
        if self.average:
            self.average.update()

    def _averaged(self, wanted: bool) -> contextlib.AbstractContextManager[None]:
        return self.average.applied() if self.average and wanted else contextlib.nullcontext()

    @contextlib.contextmanager
    def whole_model(self, averaged: bool) -> Iterator[Any]:
        """The unsharded model, in eval mode. If it is sharded, every process must call this."""
        if self._plain is None:
            with self._averaged(averaged):
                try:
                    yield self._model.eval()
                finally:
                    self._model.train()
            return
        with self._averaged(averaged):
            stage_weights = _gathered(self._model.state_dict(), WHOLE)
        mesh = self._mesh
        pipeline = Shard(mesh.rank_along("pp"), mesh.size("pp"), mesh.devices.get_group("pp"))
        stages = pipeline.gather(stage_weights)
        self._plain.load_state_dict({name: x for stage in stages for name, x in stage.items()})
        try:
            yield self._plain.to(self._device)
        finally:
            self._plain.cpu()

    def broadcast_buffers(self) -> None:
        """BatchNorm's statistics differ between the processes; rank 0's are the run's."""
        if not self._mesh.devices or self._mesh.size("pp") > 1:
            return
        stored = self._model.state_dict()
        for name, buffer in self._model.named_buffers():
            if name in stored:
                torch.distributed.broadcast(buffer, 0)

    def tensors(self) -> dict[str, Tensors]:
        """This process's part of a checkpoint, by the name of each group's file."""
        self.broadcast_buffers()
        shard = self._mesh.across("dp", "fsdp", "tp")
        groups = {
            "model": self._weights(are_frozen=False),
            "optimizer": _gathered(self.optimizer_state.tensors(), shard),
        }
        if self.average:
            with self.average.applied():
                groups["ema"] = self._weights(are_frozen=False)
        return groups

    def frozen_tensors(self) -> Tensors:
        """This process's part of the weights that `tensors` leaves out."""
        return self._weights(are_frozen=True)

    def _weights(self, are_frozen: bool) -> Tensors:
        every = self._model.state_dict().items()
        wanted = {name: x for name, x in every if (name in self.frozen) == are_frozen}
        return _gathered(wanted, self._mesh.across("dp", "fsdp", "tp"))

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
        given = {
            name: spread_like(x, current[name])
            for name, x in groups["model"].items()
            if name in current
        }
        self._model.load_state_dict(given, strict=False)
        self.optimizer_state.load(groups.get("optimizer", {}))
        if self.average:
            self.average.load(groups.get("ema", {}))
