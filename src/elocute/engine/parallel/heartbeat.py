"""Names a process that is lost, and passes the first failure on to all the others.

Each process serves a store of torch's, which its neighbours ping. The store answers from a C++
thread, so a process that holds Python's lock for minutes is still seen to be alive.
"""

import socket
import threading
from typing import Any, NamedTuple

from torch.distributed import DistError, TCPStore

from elocute.engine.parallel.stores import route_to

_FAILURE = "elocute/failure"
_TICK_SECONDS = 0.25
_FAN_OUT = 16  # the processes form a tree, so that none has hundreds of neighbours


class Peer(NamedTuple):
    number: int
    world_size: int
    name: str  # for messages
    port: int  # of its own store
    details: dict[str, Any]
    address: str = ""  # of its machine
    store_address: str = ""  # at which it has reached the shared store


def _are_neighbours(one: int, other: int) -> bool:
    parent, child = sorted((one, other))
    return parent != child and (child - 1) // _FAN_OUT == parent


def _has_hung_up(connection: socket.socket) -> bool:
    try:
        return not connection.recv(1)
    except OSError as error:
        return not isinstance(error, BlockingIOError)


def _state_of_silent(peer: Peer) -> str:
    """The kernel still accepts connections for a process that is stopped."""
    try:
        route_to(peer.address, peer.port)
    except OSError:
        return "silent (its machine or a link to it is down)"
    return "stopped"


class Heartbeat:
    def __init__(
        self, store: TCPStore, peers: list[Peer], number: int, silence_seconds: float
    ) -> None:
        """`store` is this process's own. A thread for each neighbour runs until `close`."""
        self.failure: str | None = None
        self.has_ended = threading.Event()  # by a failure, or by `close`
        self._store = store
        self._peers = peers
        self._limit = silence_seconds
        neighbours = [peer for peer in peers if _are_neighbours(peer.number, number)]
        self._silence = {peer.number: 0.0 for peer in neighbours}
        self._threads = [threading.Thread(target=self._watch, daemon=True)]
        self._threads += [
            threading.Thread(target=self._ping, args=(peer,), daemon=True) for peer in neighbours
        ]
        for thread in self._threads:
            thread.start()

    def report(self, failure: str) -> None:
        """The first failure stands. A neighbour may have written its own here before it left."""
        if not self.has_ended.is_set():
            text = failure.encode(errors="backslashreplace").decode()  # a path need not be UTF-8
            self.failure = self._store.compare_set(_FAILURE, "", text).decode()
            self.has_ended.set()

    def close(self) -> None:
        """Gives a failure a moment to reach the neighbours. A silent one's thread stays blocked."""
        self.has_ended.set()
        for thread in self._threads:
            thread.join(4 * _TICK_SECONDS)
        del self._store  # which stops serving

    def _ping(self, peer: Peer) -> None:
        try:
            # This idle connection shows a death, where a ping would make torch print a C++ stack.
            with socket.create_connection((peer.address, peer.port)) as idle:
                idle.setblocking(False)
                store = TCPStore(peer.address, peer.port)
                while not self.has_ended.wait(_TICK_SECONDS) and not _has_hung_up(idle):
                    store.check([_FAILURE])
                    self._silence[peer.number] = 0.0
                if self.failure and not _has_hung_up(idle):
                    store.compare_set(_FAILURE, "", self.failure)
        except OSError as error:
            self.report(f"{peer.name} has died, or a firewall is in the way ({error.strerror})")
        except DistError:
            pass
        self.report(f"{peer.name} was killed, or has crashed")

    def _watch(self) -> None:
        """Silence is counted in ticks, so a job that was suspended as a whole blames no one."""
        while not self.has_ended.wait(_TICK_SECONDS):
            if self._store.check([_FAILURE]):
                self.report(self._store.get(_FAILURE).decode())
            for number in self._silence:
                self._silence[number] += _TICK_SECONDS
                if self._silence[number] > self._limit:
                    peer = self._peers[number]
                    state = _state_of_silent(peer)
                    self.report(f"{peer.name} has been {state} for {self._limit:g} s")
                    return
