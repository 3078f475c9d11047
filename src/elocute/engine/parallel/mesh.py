"""The processes of one run, and what they agree on."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import distributed, nn

from elocute.engine.parallel.config import ParallelConfig
from elocute.runtime.errors import ElocuteError
from elocute.runtime.shard import WHOLE, Shard

AXES = ("dp", "pp", "fsdp", "tp")  # the last varies fastest with the rank, as in ERNIE's program
Value = TypeVar("Value")


@dataclass(frozen=True)
class Mesh:
    world: Shard = WHOLE
    devices: Any = None  # torch's DeviceMesh; None for one process
    writers: Shard = WHOLE  # the same processes, in a group for the threads that write checkpoints

    @property
    def is_rank_zero(self) -> bool:
        """Rank 0 alone writes the logs, and the run's files other than its shards."""
        return self.world.index == 0

    @property
    def is_sharded(self) -> bool:
        """Whether it takes several processes to hold one copy of the model."""
        return self.world.count > self.size("dp")

    def size(self, axis: str) -> int:
        return self.devices[axis].size() if self.devices else 1

    def rank_along(self, axis: str) -> int:
        return self.devices.get_local_rank(axis) if self.devices else 0

    def across(self, *axes: str) -> Shard:
        """This process's rank among those that differ from it along these axes only."""
        index = 0
        count = 1
        for axis in axes:
            index = index * self.size(axis) + self.rank_along(axis)
            count = count * self.size(axis)
        return Shard(index, count)

    def from_rank_zero(self, value: Value) -> Value:
        box = [value]
        if self.devices:
            distributed.broadcast_object_list(box, 0, self.world.group)
        return box[0]

    def sum_over_ranks(self, numbers: Sequence[float]) -> list[float]:
        if not self.devices:
            return list(numbers)
        totals = torch.tensor(numbers, dtype=torch.float64)
        distributed.all_reduce(totals, group=self.world.group)
        return totals.tolist()

    def broadcast_weights(self, model: nn.Module) -> None:
        if self.devices:
            for tensor in model.state_dict().values():
                distributed.broadcast(tensor, 0)


ONE_PROCESS = Mesh()


def mesh_shape(config: ParallelConfig, processes: int) -> tuple[int, int, int, int]:
    """The size of each of `AXES`. What the config leaves over goes to dp, or under FSDP to fsdp."""
    left_over = max(processes // ((config.dp or 1) * config.model_processes), 1)
    dp = config.dp or (1 if config.shards_over_the_rest else left_over)
    fsdp = left_over if config.shards_over_the_rest else config.fsdp
    if dp * config.pp * fsdp * config.tp != processes:
        raise ElocuteError(
            f"there are {processes} processes, but dp x pp x fsdp x tp is {dp} x {config.pp} x "
            f"{fsdp} x {config.tp}; make them agree"
        )
    return dp, config.pp, fsdp, config.tp
