"""More processes on this machine. The one that starts them is rank 0."""

import contextlib
import datetime
import os
import subprocess
import threading
from collections.abc import Callable, Iterator

import torch

from elocute.engine.parallel.addresses import interface_variables
from elocute.engine.parallel.environment import Launch
from elocute.engine.parallel.stores import serve
from elocute.runtime.machine import usable_cores
from elocute.runtime.messages import log

_HOST = "127.0.0.1"
_GRACE_SECONDS = 10
Starter = Callable[[dict[str, str]], "subprocess.Popen[bytes]"]  # is given the environment


def _watch(rank: int, child: subprocess.Popen[bytes], over: threading.Event) -> None:
    """Ends this process if a child dies, as it may before the watchdogs have started."""
    if child.wait() and not over.wait(_GRACE_SECONDS):
        log.error("process %d ended with status %d, so the run stops", rank, child.returncode)
        os._exit(1)


@contextlib.contextmanager
def local_processes(count: int, start: Starter, all_needed: bool) -> Iterator[Launch]:
    """`start` makes each of the others. None of them outlives this."""
    store = serve(_HOST, 0, datetime.timedelta(minutes=5))
    before = torch.get_num_threads()
    threads = before if "OMP_NUM_THREADS" in os.environ else max(usable_cores() // count, 1)
    variables = {**os.environ, **interface_variables(_HOST), "OMP_NUM_THREADS": str(threads)}
    variables |= {"MASTER_ADDR": _HOST, "MASTER_PORT": str(store.port), "WORLD_SIZE": str(count)}
    variables |= {"LOCAL_WORLD_SIZE": str(count), "TORCHELASTIC_RESTART_COUNT": "0"}
    children = []
    over = threading.Event()
    try:
        for rank in range(1, count):
            child = start(variables | {"RANK": str(rank), "LOCAL_RANK": str(rank)})
            children.append(child)
            if all_needed:
                threading.Thread(target=_watch, args=(rank, child, over), daemon=True).start()
        torch.set_num_threads(threads)
        yield Launch(0, count, 0, _HOST, store.port, store_exists=True, is_for_one_run=True)
    finally:
        over.set()
        torch.set_num_threads(before)
        for child in children:
            child.kill()
            child.communicate()
