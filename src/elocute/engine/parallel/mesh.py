"""The processes of one run, and what they agree on."""

import contextlib
import datetime
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import distributed, nn

from elocute.engine.parallel.config import ParallelConfig
from elocute.engine.parallel.environment import Launch
from elocute.engine.parallel.stores import connect
from elocute.errors import ElocuteError
from elocute.shard import WHOLE, Shard

AXES = ("dp", "pp", "fsdp", "tp")  # the last varies fastest with the rank, as in ERNIE's program
Value = TypeVar("Value")


@dataclass(frozen=True)
class Mesh:
    world: Shard = WHOLE
    devices: Any = None  # torch's DeviceMesh; None for one process

    @property
    def is_rank_zero(self) -> bool:
        """Rank 0 alone writes the logs, and the run's files other than its shards."""
        return self.world.index == 0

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

    def total(self, numbers: Sequence[float]) -> list[float]:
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


@contextlib.contextmanager
def joined(config: ParallelConfig, launch: Launch, device: torch.device) -> Iterator[Mesh]:
    from torch.distributed.device_mesh import init_device_mesh

    shape = mesh_shape(config, launch.processes)
    timeout = datetime.timedelta(seconds=config.timeout_seconds)
    distributed.init_process_group(
        "nccl" if device.type == "cuda" else "gloo",
        store=connect(launch, timeout),
        rank=launch.rank,
        world_size=launch.processes,
        timeout=timeout,
    )
    try:
        # Small numbers are exchanged on the CPU, so that the host need not wait for its GPU.
        control = distributed.new_group(backend="gloo", timeout=timeout)
        devices = init_device_mesh(device.type, shape, mesh_dim_names=AXES)
        yield Mesh(Shard(launch.rank, launch.processes, control), devices)
    finally:
        distributed.destroy_process_group()
