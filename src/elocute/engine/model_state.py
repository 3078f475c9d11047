"""The weights, their optimizer and their average, however they lie on the processes."""

import contextlib
import copy
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from elocute.config.schema import Config
from elocute.engine.ema import MovingAverage
from elocute.engine.optimizer import build_optimizer, load_optimizer_tensors, optimizer_tensors
from elocute.engine.task import Task
from elocute.errors import ElocuteError
from elocute.parallel import layouts
from elocute.parallel.pipeline import Pipeline
from elocute.parallel.shards import spread_like, whole
from elocute.parallel.share import WHOLE, Share
from elocute.parallel.team import Team

Tensors = dict[str, Tensor]


def _gathered(tensors: Tensors, share: Share) -> Tensors:
    """Whole copies on the CPU, of this process's share of the names."""
    names = sorted(tensors)
    kept = {}
    own = set(share.of(names))
    for name in names:
        tensor = whole(tensors[name])
        if name in own:
            kept[name] = tensor.to("cpu", copy=True, memory_format=torch.contiguous_format)
    return kept


class ModelState:
    def __init__(self, task: Task[Any], config: Config, device: torch.device, team: Team) -> None:
        self._model = task.model
        self._device = device
        self._team = team
        is_divided = team.everyone.count > team.degree("dp")
        # Validation runs on a plain copy, which waits in the host's memory.
        self._plain = copy.deepcopy(task.model).cpu().eval() if is_divided else None
        if config.train.recompute:
            layouts.recompute(task.blocks())
        self.layout: layouts.Layout
        if team.degree("pp") > 1:
            self.layout = Pipeline(task, team, device)
        elif is_divided:
            self.layout = layouts.Sharded(task, team)
        else:
            self.layout = layouts.Replicated(task) if team.mesh else layouts.Layout(task)
        self.optimizer = build_optimizer(config.optim, task.model)
        self.parameters = [p for group in self.optimizer.param_groups for p in group["params"]]
        self.average = (
            MovingAverage(task.model, config.train) if config.train.ema_decay > 0 else None
        )

    def update(self) -> None:
        self.optimizer.step()
        if self.average:
            self.average.update()

    def _averaged(self, wanted: bool) -> contextlib.AbstractContextManager[None]:
        return self.average.applied() if self.average and wanted else contextlib.nullcontext()

    @contextlib.contextmanager
    def whole_model(self, averaged: bool) -> Iterator[Any]:
        """In eval mode. If it is divided, every process must ask for it."""
        if self._plain is None:
            with self._averaged(averaged):
                try:
                    yield self._model.eval()
                finally:
                    self._model.train()
            return
        with self._averaged(averaged):
            own = _gathered(self._model.state_dict(), WHOLE)
        team = self._team
        stages = Share(team.place("pp"), team.degree("pp"), team.mesh.get_group("pp")).gather(own)
        self._plain.load_state_dict({name: x for stage in stages for name, x in stage.items()})
        try:
            yield self._plain.to(self._device)
        finally:
            self._plain.cpu()

    def share_buffers(self) -> None:
        """BatchNorm's statistics differ between the processes; the leader's are the run's."""
        if not self._team.mesh or self._team.degree("pp") > 1:
            return
        stored = self._model.state_dict()
        for name, buffer in self._model.named_buffers():
            if name in stored:
                torch.distributed.broadcast(buffer, 0)

    def tensors(self) -> dict[str, Tensors]:
        """This process's part of a checkpoint, by the name of each group's file."""
        self.share_buffers()
        share = self._team.across("dp", "shard", "tp")
        groups = {
            "model": _gathered(self._model.state_dict(), share),
            "optimizer": _gathered(optimizer_tensors(self.optimizer), share),
        }
        if self.average:
            with self.average.applied():
                groups["ema"] = _gathered(self._model.state_dict(), share)
        return groups

    def load(self, groups: dict[str, Tensors]) -> None:
        """From whole tensors. Weights that they lack stay as they are."""
        own = self._model.state_dict()
        for name, stored in groups["model"].items():
            if name in own and stored.shape != own[name].shape:
                raise ElocuteError(
                    f"{name} is {list(stored.shape)} in the checkpoint but {list(own[name].shape)} "
                    "in the model; undo any edit of the run's tokenizer, vocabulary or labels"
                )
        given = {
            name: spread_like(x, own[name]) for name, x in groups["model"].items() if name in own
        }
        self._model.load_state_dict(given, strict=False)
        load_optimizer_tensors(self.optimizer, groups.get("optimizer", {}))
        if self.average:
            self.average.load(groups.get("ema", {}))
