"""Names a process that is lost, and passes the first failure on to all the others.

Each process serves a store of torch's, which its neighbours ping. The store answers from a C++
thread, so a process that holds Python's lock for minutes is still seen to be alive.
"""

import contextlib
import datetime
import socket
import threading
import time
from typing import Any, NamedTuple

from torch.distributed import DistError, TCPStore

_FAILURE = "elocute/failure"
_TICK_SECONDS = 0.25
_PING_SECONDS = 1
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


def _ping(peer: Peer) -> str | None:
    """Says how the peer fails to answer, if it does. Raises ConnectionError if it is dead.

    A store hangs up on a caller with nothing to say. torch's own client would wait without limit
    for a silent peer, and print a C++ stack for a dead one.
    """
    state = "silent (its machine or a link to it is down)"
    try:
        with socket.create_connection((peer.address, peer.port), _PING_SECONDS) as connection:
            state = "stopped"  # the kernel accepts connections even for a stopped process
            connection.shutdown(socket.SHUT_WR)
            connection.recv(1)
    except ConnectionError:
        raise
    except OSError:
        return state
    return None


class Heartbeat:
    def __init__(
        self, store: TCPStore, peers: list[Peer], number: int, silence_seconds: float
    ) -> None:
        """`store` is this process's own. A thread for each neighbour runs until `close`."""
        self.failure: str | None = None
        self.has_ended = threading.Event()  # by a failure, or by `close`
        self._store = store
        self._limit = silence_seconds
        self._threads = [
            threading.Thread(target=self._watch, args=(peer,), daemon=True)
            for peer in peers
            if _are_neighbours(peer.number, number)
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
        """Gives a failure a moment to reach the neighbours."""
        self.has_ended.set()
        for thread in self._threads:
            thread.join(2 * _PING_SECONDS)
        if self.failure and self._threads:
            time.sleep(2 * _TICK_SECONDS)  # they pass it back, which must not find the store gone
        del self._store  # which stops serving

    def _watch(self, peer: Peer) -> None:
        try:
            self._ping_until_the_end(peer)
        except ConnectionError:
            self.report(f"{peer.name} was killed, or has crashed")
        with contextlib.suppress(ConnectionError, DistError):
            if self.failure and not _ping(peer):
                timeout = datetime.timedelta(seconds=_PING_SECONDS)
                theirs = TCPStore(peer.address, peer.port, timeout=timeout)
                theirs.compare_set(_FAILURE, "", self.failure)

    def _ping_until_the_end(self, peer: Peer) -> None:
        silence = 0.0
        while not self.has_ended.wait(_TICK_SECONDS):
            if self._store.check([_FAILURE]):
                self.report(self._store.get(_FAILURE).decode())
                return
            began = time.monotonic()
            state = _ping(peer)
            # One ping counts only so much, so a job that was suspended as a whole blames no one.
            waited = _TICK_SECONDS + min(time.monotonic() - began, _PING_SECONDS)
            silence = silence + waited if state else 0.0
            if silence > self._limit:
                self.report(f"{peer.name} has been {state} for {self._limit:g} s")
