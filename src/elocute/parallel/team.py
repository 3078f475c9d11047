"""The processes of one run, and what they agree on."""

import contextlib
import datetime
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import distributed, nn

from elocute.config.parallel import ParallelConfig
from elocute.errors import ElocuteError
from elocute.parallel.environment import Launch
from elocute.parallel.share import WHOLE, Share
from elocute.parallel.stores import connect

AXES = ("dp", "pp", "shard", "tp")  # the last varies fastest with the rank, as in ERNIE's program
Value = TypeVar("Value")


@dataclass(frozen=True)
class Team:
    everyone: Share = WHOLE
    mesh: Any = None

    @property
    def is_leader(self) -> bool:
        """The leader alone writes the logs, and the run's files other than its shards."""
        return self.everyone.index == 0

    def degree(self, axis: str) -> int:
        return self.mesh[axis].size() if self.mesh else 1

    def place(self, axis: str) -> int:
        return self.mesh.get_local_rank(axis) if self.mesh else 0

    def across(self, *axes: str) -> Share:
        """This process's number among those that differ from it along these axes only."""
        index = 0
        count = 1
        for axis in axes:
            index = index * self.degree(axis) + self.place(axis)
            count = count * self.degree(axis)
        return Share(index, count)

    def from_leader(self, value: Value) -> Value:
        box = [value]
        if self.mesh:
            distributed.broadcast_object_list(box, 0, self.everyone.group)
        return box[0]

    def total(self, numbers: Sequence[float]) -> list[float]:
        if not self.mesh:
            return list(numbers)
        totals = torch.tensor(numbers, dtype=torch.float64)
        distributed.all_reduce(totals, group=self.everyone.group)
        return totals.tolist()

    def copy_leaders(self, model: nn.Module) -> None:
        if self.mesh:
            for tensor in model.state_dict().values():
                distributed.broadcast(tensor, 0)


SOLO = Team()


def replicas(config: ParallelConfig, processes: int) -> int:
    dp = config.dp or max(processes // config.model_processes, 1)
    if dp * config.model_processes != processes:
        raise ElocuteError(
            f"there are {processes} processes, but dp x pp x shard x tp is {dp} x {config.pp} x "
            f"{config.shard} x {config.tp}; make them agree"
        )
    return dp


@contextlib.contextmanager
def joined(config: ParallelConfig, launch: Launch, device: torch.device) -> Iterator[Team]:
    from torch.distributed.device_mesh import init_device_mesh

    shape = replicas(config, launch.processes), config.pp, config.shard, config.tp
    timeout = datetime.timedelta(seconds=config.timeout_seconds)
    distributed.init_process_group(
        "nccl" if device.type == "cuda" else "gloo",
        store=connect(launch, timeout),
        rank=launch.rank,
        world_size=launch.processes,
        timeout=timeout,
    )
    try:
        # Agreeing on small numbers over the CPU makes no GPU wait.
        control = distributed.new_group(backend="gloo", timeout=timeout)
        mesh = init_device_mesh(device.type, shape, mesh_dim_names=AXES)
        yield Team(Share(launch.rank, launch.processes, control), mesh)
    finally:
        distributed.destroy_process_group()
