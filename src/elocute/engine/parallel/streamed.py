"""Validating a sharded model: a plain copy gets each block's weights only while that block runs.

The processes score different examples, so they need different blocks at different times, while
gathering one takes them all. So they go in rounds: each names the block that it needs, and all
help to gather every block that is named. One that has finished keeps helping.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from elocute.engine.parallel.dtensors import whole
from elocute.engine.parallel.mesh import Mesh
from elocute.nn.meta_device import copy_without_weights, free_weights
from elocute.runtime.shard import Result, Shard

_REST = -1  # the tensors that are in no block


@dataclass(frozen=True)
class _GatheringShard(Shard):
    serve_other_ranks: Callable[[], None] = lambda: None

    def gather(self, result: Result) -> list[Result]:
        self.serve_other_ranks()
        return super().gather(result)


class StreamedModel:
    def __init__(
        self, model: nn.Module, blocks: list[nn.Module], mesh: Mesh, device: torch.device
    ) -> None:
        """Made before the model is sharded."""
        self._model, self._blocks = copy_without_weights(model, blocks, device)
        self._mesh = mesh
        self._tensors = self._model.eval().state_dict(keep_vars=True)
        block_of = {
            id(x): index
            for index, block in enumerate(self._blocks)
            for x in block.state_dict(keep_vars=True).values()
        }
        self._names: dict[int, list[str]] = {index: [] for index in range(_REST, len(blocks))}
        for name, tensor in self._tensors.items():
            self._names[block_of.get(id(tensor), _REST)].append(name)
        for index, block in enumerate(self._blocks):
            block.register_forward_pre_hook(functools.partial(self._before, index))
            block.register_forward_hook(functools.partial(self._after, index))
        self._sharded: dict[str, Tensor] = {}
        self._this_pass: list[int] = []  # the blocks that have run since the batch began
        self._held: set[int] = set()

    @contextlib.contextmanager
    def holding(self, sharded: dict[str, Tensor]) -> Iterator[tuple[nn.Module, Shard]]:
        """Gives the model with these weights, and the shard that its scores must be gathered by."""
        world = self._mesh.world
        self._sharded = sharded
        self._fill(self._gather(_REST))
        try:
            shard = _GatheringShard(world.index, world.count, world.group, self._serve_other_ranks)
            yield self._model, shard
            self._serve_other_ranks()
        finally:
            free_weights(self._model)
            self._sharded = {}
            self._held.clear()

    def _before(self, index: int, *_: Any) -> None:
        if self._this_pass[:1] == [index]:
            self._this_pass.clear()
        if index in self._held:
            return
        self._gather_round(index)
        if index in self._this_pass:  # a decoder's block runs for every token, and so it stays
            self._held.add(index)
        self._this_pass.append(index)

    def _after(self, index: int, *_: Any) -> None:
        if index not in self._held:
            free_weights(self._blocks[index])

    def _serve_other_ranks(self) -> None:
        self._this_pass.clear()
        while self._gather_round(None):
            pass

    def _gather_round(self, needed: int | None) -> bool:
        """Returns whether any process needed a block."""
        named = sorted({index for index in self._mesh.world.gather(needed) if index is not None})
        for index in named:
            weights = self._gather(index)
            if index == needed:
                self._fill(weights)
        return bool(named)

    def _gather(self, index: int) -> dict[str, Tensor]:
        names = (name for name in self._names[index] if name in self._sharded)
        weights = {name: whole(self._sharded[name]) for name in names}
        mesh = self._mesh
        if mesh.size("pp") == 1:
            return weights
        pipeline = Shard(mesh.rank_along("pp"), mesh.size("pp"), mesh.devices.get_group("pp"))
        stages = pipeline.gather({name: x.cpu() for name, x in weights.items()})
        return {name: x for stage in stages for name, x in stage.items()}

    def _fill(self, weights: dict[str, Tensor]) -> None:
        for name, values in weights.items():
            self._tensors[name].data = values.to(self._tensors[name].device)
