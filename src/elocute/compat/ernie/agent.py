"""One node of `elocute launch`: starts its processes, stops all if one fails, and may restart them.

The nodes meet before every attempt. One that is away costs the others time, but no restart.
"""

import contextlib
import datetime
import itertools
import os
import selectors
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from elocute.engine.parallel import meeting
from elocute.engine.parallel.addresses import interface_variables, listen
from elocute.engine.parallel.lines import Message
from elocute.engine.parallel.stores import serve
from elocute.runtime.errors import ElocuteError
from elocute.runtime.machine import handling, usable_cores
from elocute.runtime.messages import log

_MEETING_SECONDS = 900
_POLL_SECONDS = 0.1
_GRACE_SECONDS = 4  # for a process to say why it ends, and then again to end
_PARTING_SECONDS = 300


class Plan(NamedTuple):
    host: str
    port: int
    node: int
    nodes: int
    processes: int  # on this node
    max_restarts: int
    seed: Callable[[], int | None]  # node 0's is everyone's
    arguments: Callable[[int | None], list[str]]  # for Python, given the seed
    describe: Callable[[int, int], str]  # the failure of a rank, given its status


class _Attempt:
    def __init__(self, plan: Plan, met: meeting.Meeting) -> None:
        self._plan = plan
        self._met = met
        self._selector = selectors.DefaultSelector()
        for node, line in met.lines.items():
            self._selector.register(line, selectors.EVENT_READ, (node, line))
        self._ranks: dict[int, subprocess.Popen[bytes]] = {}
        self.signal: int | None = None
        self.is_last = False  # some node has left for good

    def _environment(self, local_rank: int) -> dict[str, str]:
        """torchrun's variables."""
        plan, terms = self._plan, self._met.terms
        rank = sum(terms["processes"][: plan.node]) + local_rank
        defaults = interface_variables(self._met.address) | {
            "OMP_NUM_THREADS": max(usable_cores() // plan.processes, 1),
            "TORCH_NCCL_ASYNC_ERROR_HANDLING": 1,
        }
        variables = {
            **dict.fromkeys(("RANK", "ROLE_RANK"), rank),
            **dict.fromkeys(("WORLD_SIZE", "ROLE_WORLD_SIZE"), sum(terms["processes"])),
            "ROLE_NAME": "trainer",
            "LOCAL_RANK": local_rank,
            "LOCAL_WORLD_SIZE": plan.processes,
            "GROUP_RANK": plan.node,
            "GROUP_WORLD_SIZE": plan.nodes,
            "MASTER_ADDR": plan.host,
            "MASTER_PORT": terms["store_port"],
            "TORCHELASTIC_USE_AGENT_STORE": True,
            "TORCHELASTIC_RUN_ID": "elocute",
            "TORCHELASTIC_RESTART_COUNT": terms["restarts"],
            "TORCHELASTIC_MAX_RESTARTS": plan.max_restarts,
        }
        return {key: str(x) for key, x in {**defaults, **os.environ, **variables}.items()}

    def _forward(self, number: int, _: Any) -> None:
        """A request to stop is passed on, and waited for. A second Ctrl-C does not wait."""
        is_impatient = self.signal and number == signal.SIGINT
        for process in self._ranks.values():
            process.send_signal(signal.SIGKILL if is_impatient else number)
        if number != signal.SIGUSR1:
            self.signal = number

    def _news(self) -> str | None:
        """Listens to the other nodes for a moment. Returns a failure, if there is one."""
        for key, _ in self._selector.select(_POLL_SECONDS):
            node, line = key.data
            try:
                message = line.read()
            except OSError:
                message = {"failure": f"node {node} has gone"}
            if message:
                self._selector.unregister(line)
                self.is_last |= message.get("is_last", False)
                if "failure" in message:
                    return str(message["failure"])
        return None

    def _supervise(self) -> str | None:
        while True:
            statuses = {rank: process.poll() for rank, process in self._ranks.items()}
            failed = [(rank, status) for rank, status in statuses.items() if status]
            if failed and not self.signal:
                return self._plan.describe(*failed[0])
            if None not in statuses.values():
                return None
            if (failure := self._news()) and not self.signal:
                return failure

    def _wait(self, seconds: float) -> None:
        deadline = time.monotonic() + seconds
        for process in self._ranks.values():
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(max(deadline - time.monotonic(), 0))

    def run(self, may_restart: bool) -> str | None:
        """Returns what failed, on this node or another. No process outlives it."""
        command = [sys.executable, *self._plan.arguments(self._met.terms["seed"])]
        try:
            with handling(
                (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1), self._forward
            ):
                for environment in map(self._environment, range(self._plan.processes)):
                    with handling([signal.SIGUSR1], signal.SIG_IGN):  # which the child inherits
                        process = subprocess.Popen(command, env=environment, start_new_session=True)
                    self._ranks = {**self._ranks, int(environment["RANK"]): process}
                failure = self._supervise()
                self.is_last |= not (failure and may_restart)
                ending = {"is_last": self.is_last} | ({"failure": failure} if failure else {})
                for line in self._met.lines.values():
                    line.send(ending)
                self._wait(_GRACE_SECONDS)
                for process in self._ranks.values():
                    process.terminate()
                self._wait(_GRACE_SECONDS)
            if not (failure or self.signal or self._plan.node):
                self._outstay_the_others()
            return failure
        finally:
            for process in self._ranks.values():
                process.kill()
                process.wait()
            self._selector.close()

    def _outstay_the_others(self) -> None:
        """Their processes may still need node 0's store."""
        deadline = time.monotonic() + _PARTING_SECONDS
        while self._selector.get_map() and time.monotonic() < deadline:
            self._news()


@contextlib.contextmanager
def _meeting(
    plan: Plan, listener: socket.socket | None, restarts: int
) -> Iterator[meeting.Meeting]:
    seat = meeting.Seat("node", plan.node, plan.nodes, _MEETING_SECONDS)
    card = {"processes": plan.processes, "restarts": restarts}
    if listener is None:
        met = meeting.visit(lambda: (plan.host, plan.port), seat, card)
    else:
        # A new one each time, so that it holds no address of a process that has died.
        store = serve(plan.host, 0, datetime.timedelta(seconds=_MEETING_SECONDS))

        def settle(guests: dict[int, Message]) -> Message:
            cards = [card, *guests.values()]
            return {
                "processes": [x["processes"] for x in cards],
                "restarts": max(x["restarts"] for x in cards),
                "store_port": store.port,
                "seed": plan.seed(),
            }

        meeting.turn_away(listener)
        met = meeting.host(listener, seat, settle)
    try:
        yield met
    finally:
        for line in met.lines.values():
            line.close()


def _run_attempts(plan: Plan, listener: socket.socket | None) -> None:
    for restarts in itertools.count():
        with _meeting(plan, listener, restarts) as met:
            attempt = _Attempt(plan, met)
            failure = attempt.run(may_restart=restarts < plan.max_restarts)
        if attempt.signal:
            sys.exit(128 + attempt.signal)
        if not failure:
            return
        if attempt.is_last:
            raise ElocuteError(failure)
        log.warning("%s\nRestart %d of %d.", failure, restarts + 1, plan.max_restarts)


def run_node(plan: Plan) -> None:
    # Node 0 keeps its port between meetings, or another program might take it.
    with contextlib.nullcontext() if plan.node else listen(plan.host, plan.port) as listener:
        _run_attempts(plan, listener)
