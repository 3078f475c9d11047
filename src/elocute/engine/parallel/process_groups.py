"""Joins a launch: the ranks compare what they were given, and form torch's process groups."""

import contextlib
import datetime
import functools
import itertools
import os
import threading
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import distributed

from elocute.engine.parallel.agreement import expect_agreement
from elocute.engine.parallel.config import ParallelConfig
from elocute.engine.parallel.environment import Launch
from elocute.engine.parallel.heartbeat import Heartbeat
from elocute.engine.parallel.mesh import AXES, Mesh, mesh_shape
from elocute.engine.parallel.rendezvous import Rendezvous
from elocute.engine.parallel.stores import (
    CONNECT_TIMEOUT,
    is_loopback,
    route_to,
    serve_store,
    through_interface,
)
from elocute.runtime.errors import ElocuteError, explanation, gist, is_lost_contact
from elocute.runtime.messages import log
from elocute.runtime.shard import Shard

_NO_LIMIT = datetime.timedelta(days=365)  # the heartbeat tells a lost rank from a busy one
_GRACE_SECONDS = 3  # that a rank gets to end by itself
# A launched script may train several times, so its store stays open and its runs are numbered.
_serve_once = functools.cache(serve_store)
_RUNS = itertools.count()


def _open_store(launch: Launch) -> None:
    if launch.rank == 0 and not launch.store_exists:
        _serve_once(launch.host, launch.port)


def _init_world(launch: Launch, device: torch.device, store: distributed.Store) -> list[Shard]:
    """Returns the ranks twice, in groups on the CPU, so that the host need not wait for its GPU."""
    try:
        distributed.init_process_group(
            "nccl" if device.type == "cuda" else "gloo",
            store=store,
            rank=launch.rank,
            world_size=launch.processes,
            timeout=CONNECT_TIMEOUT,
        )
        groups = [distributed.new_group(backend="gloo") for _ in range(2)]
    except RuntimeError as error:
        raise ElocuteError(
            f"rank {launch.rank} has met the others, but cannot connect to them; see that all are "
            "running, that no firewall is between them, and that GLOO_SOCKET_IFNAME, if you set "
            f"it, names an interface that reaches them ({gist(error, most=250)})"
        ) from None
    return [Shard(launch.rank, launch.processes, group) for group in groups]


def _init_mesh(config: ParallelConfig, device: torch.device, world: Shard, writers: Shard) -> Mesh:
    from torch.distributed.device_mesh import init_device_mesh

    devices = init_device_mesh(device.type, mesh_shape(config, world.count), mesh_dim_names=AXES)
    limit = datetime.timedelta(seconds=config.timeout_seconds or _NO_LIMIT.total_seconds())
    groups: list[Any] = [distributed.group.WORLD, world.group, writers.group]
    for group in groups + devices.get_all_groups():
        group.set_timeout(limit)
    return Mesh(world, devices, writers)


@contextlib.contextmanager
def _failing_together(heartbeat: Heartbeat, rank: int, name: str) -> Iterator[None]:
    """Tells the others if the block fails, and ends this rank if one of them has failed."""
    has_left = threading.Event()

    def lost_contact() -> str:
        return (
            f"{str(heartbeat.failure).rstrip('.')}. So rank {rank} has lost contact with the run, "
            "and stops. The same command resumes from the last checkpoint."
        )

    def exit_if_stuck() -> None:
        """The main thread may be in a collective that never returns, and cannot be interrupted."""
        heartbeat.has_ended.wait()
        if heartbeat.failure and not has_left.wait(_GRACE_SECONDS):
            log.error("%s", lost_contact())
            os._exit(1)

    threading.Thread(target=exit_if_stuck, daemon=True).start()
    try:
        yield
    except BaseException as error:
        is_lost = isinstance(error, RuntimeError) and is_lost_contact(error)
        if is_lost:
            heartbeat.has_ended.wait(_GRACE_SECONDS)  # for the name of the rank that caused it
        heartbeat.report(f"{name} has failed: {explanation(error) or gist(error)}")
        if is_lost:
            raise ElocuteError(lost_contact()) from None
        raise
    else:
        has_left.set()  # nothing that happens to the others can now undo this rank's work
    finally:
        heartbeat.close()
        if distributed.is_initialized():
            distributed.destroy_process_group()
        has_left.set()


@contextlib.contextmanager
def init_distributed(
    config: ParallelConfig, launch: Launch, device: torch.device, facts: Mapping[str, Any]
) -> Iterator[Mesh]:
    """`facts` are what every rank must have in common, by name."""
    _open_store(launch)
    rendezvous = Rendezvous(
        "rank", launch.rank, launch.processes, launch.host, launch.port, config.join_seconds
    )
    store, peers, heartbeat = rendezvous.join({"the device": device.type}, config.silence_seconds)
    own = peers[launch.rank]
    with through_interface(own.address), _failing_together(heartbeat, launch.rank, own.name):
        expect_agreement([peer.details for peer in peers])  # or their backends would differ
        world, writers = _init_world(launch, device, store)
        expect_agreement(world.gather(facts))
        yield _init_mesh(config, device, world, writers)
        with contextlib.suppress(RuntimeError):
            world.gather(None)  # no rank leaves while another is still saving


@contextlib.contextmanager
def server_store(config: ParallelConfig, launch: Launch) -> Iterator[distributed.Store]:
    """For a parameter server and its workers. They hold no rendezvous: any worker may be late."""
    _open_store(launch)
    timeout = datetime.timedelta(seconds=config.join_seconds)
    store = distributed.TCPStore(launch.host, launch.port, timeout=timeout)
    run = 0 if launch.is_for_one_run else next(_RUNS)
    address, _ = route_to(launch.host, launch.port)
    # If the server's name is loopback on its own machine, that says nothing of where workers are.
    knows_interface = is_loopback(launch.host) or not is_loopback(address)
    with through_interface(address) if knows_interface else contextlib.nullcontext():
        yield distributed.PrefixStore(f"attempt {launch.attempt}, run {run}", store)
