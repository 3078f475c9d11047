"""A small process beside each rank, which tells the others whether that rank is alive.

It is not a thread, since a long call into a library can hold Python's lock for minutes, and a rank
that is only busy must not be taken for lost. Rank 0's hears from all the others, and passes the
first failure on to them.
"""

import contextlib
import json
import os
import selectors
import signal
import socket
import sys
import time

import psutil

from elocute.engine.parallel.lines import Line, Message
from elocute.runtime.messages import harmless

GRACE_SECONDS = 3  # that a rank gets to end by itself
_TICK_SECONDS = 0.5


class Watchdog:
    def __init__(self, plan: Message) -> None:
        self._rank: int = plan["rank"]
        self._names: list[str] = plan["names"]
        self._patience: float = plan["silence_seconds"]
        self._process = psutil.Process(plan["pid"])
        # By rank. The one under this rank's own number leads to the process that it watches.
        self._lines = {
            int(rank): Line(socket.socket(fileno=x)) for rank, x in plan["lines"].items()
        }
        self._silence = dict.fromkeys(self._lines, 0.0)
        self._done: set[int] = set()

    def run(self) -> None:
        failure = self._watch()
        for line in self._lines.values():
            line.send({"failure": failure} if failure else {"done": True})
        if failure and self._rank not in self._done:
            self._enforce(failure)

    def _watch(self) -> str | None:
        """Returns what has gone wrong, or None when every rank is done."""
        selector = selectors.DefaultSelector()
        for rank, line in self._lines.items():
            selector.register(line, selectors.EVENT_READ, rank)
        next_tick = time.monotonic()
        while self._done != self._lines.keys():
            for key, _ in selector.select(max(next_tick - time.monotonic(), 0)):
                if failure := self._hear(key.data):
                    return failure
            if time.monotonic() >= next_tick:
                if failure := self._tick():
                    return failure
                next_tick = time.monotonic() + _TICK_SECONDS
        return None

    def _hear(self, rank: int) -> str | None:
        try:
            message = self._lines[rank].read()
        except OSError:
            return f"{self._names[rank]} was killed, or has crashed"
        self._silence[rank] = 0.0
        if message.get("done"):
            self._done.add(rank)
            if rank == self._rank != 0:
                self._lines[0].send(message)
        return message.get("failure")

    def _status(self) -> str:
        with contextlib.suppress(psutil.NoSuchProcess):
            if self._process.is_running():
                return self._process.status()
        return psutil.STATUS_ZOMBIE

    def _tick(self) -> str | None:
        """Silence is counted in ticks, so a job that was suspended as a whole blames no one."""
        status = self._status()
        if status == psutil.STATUS_ZOMBIE:
            return f"{self._names[self._rank]} was killed, or has crashed"
        if status != psutil.STATUS_STOPPED:
            self._silence[self._rank] = 0.0
        for rank, line in self._lines.items():
            self._silence[rank] += _TICK_SECONDS
            if rank != self._rank:
                line.send({})
            if self._silence[rank] > self._patience:
                is_ours = rank == self._rank
                state = "stopped" if is_ours else "silent (its machine or a link to it is down)"
                return f"{self._names[rank]} has been {state} for {self._patience:g} s"
        return None

    def _enforce(self, failure: str) -> None:
        """A rank that cannot end by itself would keep its GPU, and the lock on the run."""
        if self._status() == psutil.STATUS_ZOMBIE:
            return
        if self._status() != psutil.STATUS_STOPPED:
            own = self._lines[self._rank].end
            own.settimeout(3 * GRACE_SECONDS)
            with contextlib.suppress(TimeoutError):
                with contextlib.suppress(ConnectionError):
                    while own.recv(2**16):
                        pass
                return  # it has hung up
        print(
            f"error: {harmless(failure)}; rank {self._rank} is ended", file=sys.stderr, flush=True
        )
        with contextlib.suppress(psutil.NoSuchProcess):
            self._process.kill()


if __name__ == "__main__":
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
        signal.signal(number, signal.SIG_IGN)
    watchdog = Watchdog(json.load(sys.stdin))
    if not os.fork():  # so that the rank has no child to wait for, however it ends
        watchdog.run()
