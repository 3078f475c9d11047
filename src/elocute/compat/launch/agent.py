"""One node of `elocute launch`: torch elastic's agent starts, stops and restarts its processes."""

import contextlib
import logging
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple, cast

from torch.distributed import DistError
from torch.distributed.elastic.agent.server import RunResult, WorkerGroup, WorkerSpec, WorkerState
from torch.distributed.elastic.agent.server.local_elastic_agent import LocalElasticAgent
from torch.distributed.elastic.multiprocessing import LogsDest, LogsSpecs, SignalException
from torch.distributed.elastic.rendezvous import RendezvousInfo, RendezvousStoreInfo
from torch.distributed.elastic.rendezvous.static_tcp_rendezvous import StaticTCPRendezvous

from elocute.compat.launch import worker
from elocute.engine.parallel.rendezvous import Group, Rendezvous
from elocute.engine.parallel.stores import interface_variables, serve_store
from elocute.runtime.errors import ElocuteError, gist
from elocute.runtime.machine import handle_signals
from elocute.runtime.messages import log

_JOIN_SECONDS = 900
_GRACE_SECONDS = 4  # for a process to end once it is told to
_LEAVING_SECONDS = 10  # that a node which must stop waits for the others' processes
_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1)
# These would repeat our messages, with tracebacks.
logging.getLogger("torch.distributed.elastic.agent.server.api").setLevel(logging.CRITICAL)
logging.getLogger("torch.distributed.elastic.multiprocessing.api").setLevel(logging.CRITICAL)


class Node(NamedTuple):
    number: int
    world_size: int  # in nodes
    host: str  # node 0's
    port: int
    max_restarts: int
    arguments: list[str]  # for Python
    seed: int | None  # node 0's is added to every node's arguments
    environments: list[dict[str, str]]  # for each local process, beside torchrun's variables
    log_prefix: str  # a process's rank follows it; if empty, there are no logs
    describe_failure: Callable[[int, int], str]  # given a rank and its exit status


class _Nodes(StaticTCPRendezvous):
    """Keeps `--node_id`, as torch's static rendezvous does, but meets anew for each attempt.

    torch's dynamic one chooses the nodes' order itself, and cannot outlive the loss of node 0.
    """

    group: Group | None = None
    restarts = 0

    def __init__(self, node: Node) -> None:
        super().__init__(
            node.host, node.port, node.number, node.world_size, "elocute", _JOIN_SECONDS
        )
        self._seed = node.seed

    def next_rendezvous(self) -> RendezvousInfo:
        self.shutdown()
        rendezvous = Rendezvous(
            "node", self.rank, self.world_size, self.master_addr, self.master_port, _JOIN_SECONDS
        )
        self.group = rendezvous.join({"seed": self._seed, "restarts": self.restarts}, _JOIN_SECONDS)
        # The processes meet in node 0's own store, which is new for each attempt.
        for_processes = RendezvousStoreInfo(self.master_addr, self.group.peers[0].port)
        return RendezvousInfo(self.group.store, self.rank, self.world_size, for_processes)

    def shutdown(self) -> bool:
        if self.group:
            self.group.heartbeat.close()
            self.group = None
        return True


class _Environments(LogsSpecs):
    """torch's hook for each process's variables. It redirects no output: `worker` does that."""

    root_log_dir = ""
    added: list[dict[str, str]] = []

    def reify(self, envs: dict[int, dict[str, str]]) -> LogsDest:
        for local_rank, variables in envs.items():
            variables.update(self.added[local_rank], PADDLE_TRAINER_ID=variables["RANK"])
        no_files = dict.fromkeys(envs, "")
        return LogsDest(stdouts=no_files, stderrs=no_files, error_files=no_files)


class _Agent(LocalElasticAgent):
    """Adds two things: another node's failure stops this one, and a signal waits for the save."""

    def __init__(self, node: Node) -> None:
        self.nodes = _Nodes(node)
        self.failure: str | None = None
        self._node = node
        self._environments = _Environments()
        self._processes: dict[int, subprocess.Popen[bytes]] = {}  # by rank
        self._signal: int | None = None
        spec = WorkerSpec(
            role="trainer",
            local_world_size=len(node.environments),
            rdzv_handler=self.nodes,
            entrypoint=sys.executable,
            max_restarts=node.max_restarts,
        )
        super().__init__(spec, self._environments, exit_barrier_timeout=_GRACE_SECONDS)

    @property
    def _group(self) -> Group:
        return cast(Group, self.nodes.group)

    def forward_signal(self, number: int, _: Any) -> None:
        """A request to stop is passed on, and waited for. A second Ctrl-C does not wait."""
        is_impatient = self._signal and number == signal.SIGINT
        for process in self._processes.values():
            process.send_signal(signal.SIGKILL if is_impatient else number)
        if number != signal.SIGUSR1:
            self._signal = number
            if all(process.poll() is not None for process in self._processes.values()):
                self.raise_if_signalled()

    def raise_if_signalled(self) -> None:
        if self._signal:
            raise SignalException("the launcher must stop", signal.Signals(self._signal))

    def _start_workers(self, worker_group: WorkerGroup) -> dict[int, Any]:
        node = self._node
        peers = self._group.peers
        restarts = max(peer.details["restarts"] for peer in peers)  # a node that is back counts 0
        common = interface_variables(peers[node.number].address)
        common["TORCHELASTIC_RESTART_COUNT"] = str(restarts)
        self._environments.added = [common | own for own in node.environments]
        arguments = ["-m", worker.__name__, node.log_prefix, *node.arguments]
        if (seed := peers[0].details["seed"]) is not None:
            arguments += ["--random_seed", str(seed)]
        # torch takes each argument for a template.
        worker_group.spec.args = tuple(argument.replace("$", "$$") for argument in arguments)
        # The processes inherit SIG_IGN. Leaving the block also takes back the signals from torch,
        # whose handler would kill a process during a long save.
        with (
            handle_signals(_SIGNALS, self.forward_signal),
            handle_signals([signal.SIGUSR1], signal.SIG_IGN),
        ):
            pids = super()._start_workers(worker_group)
            handlers = cast(Any, self._pcontext).subprocess_handlers
            self._processes = {
                x.global_rank: handlers[x.local_rank].proc for x in worker_group.workers
            }
        return pids

    def _monitor_workers(self, worker_group: WorkerGroup) -> RunResult:
        heartbeat = self._group.heartbeat
        statuses = {rank: process.poll() for rank, process in self._processes.items()}
        for rank, status in statuses.items():
            if status and not self._signal:
                heartbeat.report(self._node.describe_failure(rank, status))
        if None in statuses.values() and (self._signal or not heartbeat.failure):
            return RunResult(WorkerState.HEALTHY)
        if not heartbeat.failure and self._wait_for_other_nodes():
            self.failure = None
            return RunResult(WorkerState.SUCCEEDED, dict.fromkeys(self._processes))
        self.failure = heartbeat.failure
        return RunResult(WorkerState.FAILED)

    def _wait_for_other_nodes(self) -> bool:
        """Returns whether their processes have finished too. They may still need node 0's store."""
        store, peers, heartbeat = self._group
        deadline = time.monotonic() + _LEAVING_SECONDS
        with contextlib.suppress(DistError):  # node 0 has gone, as the heartbeat will say
            store.add("finished", 1)
            while store.add("finished", 0) < len(peers):
                if heartbeat.has_ended.wait(0.05) or (self._signal and time.monotonic() > deadline):
                    return False
            return True
        heartbeat.report(f"{peers[0].name} has gone")
        return False

    def _stop_workers(self, worker_group: WorkerGroup) -> None:
        cast(Any, self._pcontext).close(signal.SIGTERM, _GRACE_SECONDS)

    def _restart_workers(self, worker_group: WorkerGroup) -> None:
        self.raise_if_signalled()
        self.nodes.restarts += 1
        most = self._node.max_restarts
        log.warning("%s\nRestart %d of %d.", self.failure, self.nodes.restarts, most)
        super()._restart_workers(worker_group)


def run_node(node: Node) -> None:
    """Returns when the processes of all nodes have succeeded. No process outlives it."""
    if node.number == 0:
        store = serve_store(node.host, node.port)
        node = node._replace(port=store.port)
    agent = _Agent(node)
    try:
        with handle_signals(_SIGNALS, agent.forward_signal):
            agent.run()
        agent.raise_if_signalled()
    except SignalException as stop:
        sys.exit(128 + stop.sigval)
    except DistError as error:
        raise ElocuteError(f"a node was lost as the processes started ({gist(error)})") from None
    finally:
        agent.nodes.shutdown()
    if agent.failure:
        raise ElocuteError(agent.failure)
