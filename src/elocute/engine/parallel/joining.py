"""Joins a launch: the ranks meet, compare what they were given, and form their process groups."""

import contextlib
import datetime
import itertools
import socket
import uuid
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import distributed

from elocute.engine.parallel import meeting
from elocute.engine.parallel.addresses import is_loopback, listen, through_interface
from elocute.engine.parallel.agreement import expect_agreement
from elocute.engine.parallel.config import ParallelConfig
from elocute.engine.parallel.environment import Launch
from elocute.engine.parallel.lines import Message
from elocute.engine.parallel.mesh import AXES, Mesh, mesh_shape
from elocute.engine.parallel.stores import connect, connect_if_open
from elocute.engine.parallel.watch import Watch
from elocute.runtime.errors import ElocuteError, gist
from elocute.runtime.shard import Shard

_MEETING_PORT = "elocute: rank 0's port"
_CONNECTING = datetime.timedelta(minutes=5)
_NO_LIMIT = datetime.timedelta(days=365)
_RUNS = itertools.count()  # a launched script may train several times


def _host(launch: Launch, seat: meeting.Seat, card: Message) -> meeting.Meeting:
    def settle(guests: dict[int, Message]) -> Message:
        cards = [card, *guests.values()]
        names = [f"rank {rank} (on {x['machine']})" for rank, x in enumerate(cards)]
        expect_agreement([x["facts"] for x in cards])
        # A launcher's store outlives a restart, with the addresses of the processes that died.
        return {"names": names, "prefix": uuid.uuid4().hex}

    store = connect(launch, _CONNECTING)
    with listen(launch.host, 0) as listener:
        store.set(_MEETING_PORT, str(listener.getsockname()[1]))
        try:
            return meeting.host(listener, seat, settle)
        finally:
            store.delete_key(_MEETING_PORT)


def _visit(launch: Launch, seat: meeting.Seat, card: Message) -> meeting.Meeting:
    store = None

    def find_host() -> tuple[str, int]:
        nonlocal store
        try:
            store = store or connect_if_open(launch, _CONNECTING)
            if port := store.compare_set(_MEETING_PORT, "?", "").strip(b"?"):  # does not wait
                return launch.host, int(port)
        except distributed.DistError:
            store = None  # it was that of a rank 0 that has gone
        raise ConnectionRefusedError

    return meeting.visit(find_host, seat, card)


def _form_mesh(
    config: ParallelConfig, launch: Launch, device: torch.device, store: distributed.Store
) -> Mesh:
    from torch.distributed.device_mesh import init_device_mesh

    try:
        distributed.init_process_group(
            "nccl" if device.type == "cuda" else "gloo",
            store=store,
            rank=launch.rank,
            world_size=launch.processes,
            timeout=_CONNECTING,
        )
        # Small numbers are exchanged on the CPU, so that the host need not wait for its GPU.
        control, writing = (distributed.new_group(backend="gloo") for _ in range(2))
    except RuntimeError as error:
        raise ElocuteError(
            f"rank {launch.rank} has met the others, but cannot connect to them; see that all are "
            "running, that no firewall is between them, and that GLOO_SOCKET_IFNAME, if you set "
            f"it, names an interface that reaches them ({gist(error, most=250)})"
        ) from None
    devices = init_device_mesh(
        device.type, mesh_shape(config, launch.processes), mesh_dim_names=AXES
    )
    limit = datetime.timedelta(seconds=config.timeout_seconds or _NO_LIMIT.total_seconds())
    groups: list[Any] = [distributed.group.WORLD, control, writing, *devices.get_all_groups()]
    for group in groups:
        group.set_timeout(limit)
    world, writers = (Shard(launch.rank, launch.processes, x) for x in (control, writing))
    return Mesh(world, devices, writers)


@contextlib.contextmanager
def joined(
    config: ParallelConfig, launch: Launch, device: torch.device, facts: Mapping[str, Any]
) -> Iterator[Mesh]:
    """`facts` are what every rank must have in common, by name."""
    seat = meeting.Seat("rank", launch.rank, launch.processes, config.meeting_seconds)
    card = {"machine": socket.gethostname(), "facts": {**facts, "the device": device.type}}
    met = (_visit if launch.rank else _host)(launch, seat, card)
    watch = Watch(launch.rank, met.terms["names"], met.lines, config.silence_seconds)
    with contextlib.closing(watch), through_interface(met.address):
        try:
            with watch.reporting():
                store = distributed.PrefixStore(met.terms["prefix"], connect(launch, _CONNECTING))
                yield _form_mesh(config, launch, device, store)
        finally:
            if distributed.is_initialized():
                distributed.destroy_process_group()


@contextlib.contextmanager
def server_store(config: ParallelConfig, launch: Launch) -> Iterator[distributed.Store]:
    """For a parameter server and its workers. They hold no meeting: any worker may be late."""
    store = connect(launch, datetime.timedelta(seconds=config.meeting_seconds))
    run = 0 if launch.is_for_one_run else next(_RUNS)
    store = distributed.PrefixStore(f"attempt {launch.attempt}, run {run}", store)
    with socket.create_connection((launch.host, launch.port)) as probe:
        address = probe.getsockname()[0]
    # If the server's name is loopback on its own machine, that says nothing of where workers are.
    is_telling = is_loopback(launch.host) or not is_loopback(address)
    with through_interface(address) if is_telling else contextlib.nullcontext():
        yield store
