"""Waits in torch's store for all the ranks of a run, or all the nodes of a launch.

A launcher's store outlives a restart, with the addresses of the processes that died, and torchrun's
count of restarts differs between nodes. So number 0 opens each round under a new prefix, and after
a failure the others may come back in any order.
"""

import json
import socket
import time
import uuid
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from torch.distributed import DistError, PrefixStore, Store, TCPStore
from torch.distributed.elastic.utils.store import barrier

from elocute.engine.parallel.heartbeat import Heartbeat, Peer
from elocute.engine.parallel.stores import CONNECT_TIMEOUT, is_loopback, route_to, serve_store
from elocute.runtime.errors import ElocuteError
from elocute.runtime.messages import log

_OPEN_ROUND = "elocute/open round"
_NO_ROUND = "none"
_POLL_SECONDS = 0.05
_QUIET_SECONDS = 30  # before a wait is reported
_BARRIER_SECONDS = 20


class Group(NamedTuple):
    store: Store  # this round's own
    peers: list[Peer]  # by number, with this process among them
    heartbeat: Heartbeat


def _arrive(shared: Store, prefix: str, peer: Peer) -> Store:
    store = PrefixStore(prefix, shared)
    store.append("arrivals", f"{json.dumps(peer)}\n")  # type: ignore[attr-defined]
    return store


def _arrivals(store: Store) -> dict[int, Peer]:
    """By number. One that has been restarted replaces its earlier self."""
    peers = [Peer(*json.loads(line)) for line in store.get("arrivals").splitlines()]
    return {peer.number: peer for peer in peers}


def _with_routable_addresses(peers: list[Peer]) -> list[Peer]:
    """A peer that reached the store by loopback is on its machine, and shares its address."""
    remote = [peer.store_address for peer in peers if not is_loopback(peer.address)]
    if not remote:
        return peers
    return [x._replace(address=remote[0]) if is_loopback(x.address) else x for x in peers]


@dataclass
class Rendezvous:
    """One process's part in one rendezvous. The store at `host` is opened by the caller."""

    role: str  # "rank" or "node"
    number: int
    world_size: int
    host: str
    port: int
    timeout_seconds: float
    _began: float = field(default_factory=time.monotonic, init=False)
    _has_reported: bool = field(default=False, init=False)

    def join(self, details: dict[str, Any], silence_seconds: float) -> Group:
        """Gives `details` to all the others, and starts the heartbeat between them."""
        own_store = serve_store(self.host)
        name = f"{self.role} {self.number} (on {socket.gethostname()})"
        own = Peer(self.number, self.world_size, name, own_store.port, details)
        while True:
            try:
                address, store_address = route_to(self.host, self.port)
                store, peers = self._take_part(
                    own._replace(address=address, store_address=store_address)
                )
                break
            except (OSError, DistError):  # the store is not open yet, or a peer has just died
                self._pause(None)
        for peer in peers:
            if peer.world_size != peers[0].world_size:
                raise ElocuteError(
                    f"{self.role} 0 was started as one of {peers[0].world_size}, and {self.role} "
                    f"{peer.number} as one of {peer.world_size}; give all the same world size"
                )
        peers = _with_routable_addresses(peers)
        return Group(store, peers, Heartbeat(own_store, peers, self.number, silence_seconds))

    def _take_part(self, peer: Peer) -> tuple[Store, list[Peer]]:
        shared = TCPStore(self.host, self.port, timeout=CONNECT_TIMEOUT)
        store = self._lead(shared, peer) if self.number == 0 else self._follow(shared, peer)
        peers = [Peer(*fields) for fields in json.loads(store.get("peers"))]
        if peer not in peers:  # the round was closed just before it arrived
            raise ConnectionRefusedError
        barrier(store, len(peers), "alive", _BARRIER_SECONDS)
        return store, peers

    def _lead(self, shared: Store, peer: Peer) -> Store:
        prefix = uuid.uuid4().hex
        store = _arrive(shared, prefix, peer)
        shared.set(_OPEN_ROUND, prefix)
        while self._absent(store):
            if any(x.world_size != self.world_size for x in _arrivals(store).values()):
                break
            self._pause(store)
        shared.set(_OPEN_ROUND, _NO_ROUND)
        store.set("peers", json.dumps(sorted(_arrivals(store).values())))
        return store

    def _follow(self, shared: Store, peer: Peer) -> Store:
        joined = _NO_ROUND
        store = None
        while not (store and store.check(["peers"])):
            prefix = shared.compare_set(_OPEN_ROUND, "", _NO_ROUND).decode()  # `get` would block
            if prefix not in (joined, _NO_ROUND):
                joined = prefix
                store = _arrive(shared, prefix, peer)
            self._pause(store)
        return store

    def _absent(self, store: Store) -> list[int]:
        return sorted(set(range(self.world_size)) - _arrivals(store).keys())

    def _pause(self, store: Store | None) -> None:
        """Sleeps a moment. `store` is the round's, if one is open."""

        def names() -> str:
            absent = self._absent(store) if store else []
            return f"{self.role} {', '.join(map(str, absent[:20] or [0]))}"

        waited = time.monotonic() - self._began
        if waited > self.timeout_seconds:
            raise ElocuteError(
                f"{names()} has not come in {self.timeout_seconds:g} s; see that it has started, "
                "with the same address and port"
            )
        if waited > _QUIET_SECONDS and not self._has_reported:
            self._has_reported = True
            log.info("Waiting for %s.", names())
        time.sleep(_POLL_SECONDS)
