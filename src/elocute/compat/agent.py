"""torchrun's agent: starts a node's processes, stops all if one fails, and may restart them."""

import datetime
import logging
import os
import sys
import tempfile
from typing import Any

from torch.distributed import TCPStore
from torch.distributed.elastic.agent.server.api import WorkerSpec
from torch.distributed.elastic.agent.server.local_elastic_agent import LocalElasticAgent
from torch.distributed.elastic.multiprocessing import DefaultLogsSpecs, SignalException
from torch.distributed.elastic.rendezvous.static_tcp_rendezvous import StaticTCPRendezvous

from elocute.engine.parallel.stores import is_loopback, loopback_variables, serve
from elocute.machine import usable_cores

_TIMEOUT_SECONDS = 900


class Agent:
    def __init__(self, host: str, port: int, node: int, nodes: int) -> None:
        timeout = datetime.timedelta(seconds=_TIMEOUT_SECONDS)
        self.store = (
            TCPStore(host, port, None, False, timeout) if node else serve(host, port, timeout)
        )
        self._meeting = StaticTCPRendezvous(
            host, self.store.port, node, nodes, "elocute", _TIMEOUT_SECONDS
        )
        self._meeting._store = self.store  # the one it would open listens on every interface
        self._host = host

    def run(self, arguments: list[str], processes: int, max_restarts: int) -> dict[int, int]:
        """Runs Python with the arguments; returns the status of the first rank to fail, if any."""
        defaults = {"OMP_NUM_THREADS": str(max(usable_cores() // processes, 1))}
        defaults |= loopback_variables() if is_loopback(self._host) else {}
        os.environ.update(defaults | dict(os.environ))
        logging.getLogger("torch.distributed.elastic").setLevel(logging.CRITICAL)
        spec = WorkerSpec(
            "trainer",
            processes,
            self._meeting,
            None,
            sys.executable,
            tuple(arguments),
            max_restarts,
        )
        with tempfile.TemporaryDirectory() as scratch:
            try:
                result: Any = LocalElasticAgent(spec, DefaultLogsSpecs(scratch)).run()
            except SignalException as signal:
                sys.exit(128 + signal.sigval)
        return {rank: failure.exitcode for rank, failure in result.failures.items()}
