"""Calls a function in new processes that have this one's plugins.

The child does not run the user's script again, so a script needs no `__main__` guard. The classes
that the script has registered are sent to it by value, through a pipe that only these two hold.
torch elastic is of no use here: it would run the script again, and take over its signals.
"""

import contextlib
import functools
import os
import pickle
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import cloudpickle
import torch

from elocute.config.plugins import load_plugin, plugin_files
from elocute.config.registry import register, registrations
from elocute.engine.parallel.environment import Launch
from elocute.engine.parallel.stores import LOOPBACK, serve_store
from elocute.runtime.errors import ElocuteError, exit_on_error, gist
from elocute.runtime.machine import threads_per_process
from elocute.runtime.messages import log

_GRACE_SECONDS = 10


def start_child(
    function: Callable[[], object], environment: Mapping[str, str] | None = None
) -> "subprocess.Popen[bytes]":
    """The child ends when this process does."""
    try:
        # First what the child needs in order to unpickle the rest.
        message = pickle.dumps((sys.path, plugin_files()))
        message += cloudpickle.dumps((registrations(), function))
    except Exception as error:  # whatever a class holds may refuse in its own way
        raise ElocuteError(
            f"the registered components cannot be sent to another process ({gist(error)}); put "
            "them in a file of their own, and load it with --plugin or elocute.load_plugin"
        ) from error
    child = subprocess.Popen(
        [sys.executable, "-P", "-m", __name__],
        stdin=subprocess.PIPE,
        env=environment,
        start_new_session=True,  # Ctrl-C is for the parent, which tells its children
    )
    if child.stdin:
        child.stdin.write(message)
        child.stdin.flush()
    return child


def _end_with_child(rank: int, child: "subprocess.Popen[bytes]", over: threading.Event) -> None:
    """A child may die before the heartbeat has started."""
    if child.wait() and not over.wait(_GRACE_SECONDS):
        log.error("process %d ended with status %d, so the run stops", rank, child.returncode)
        os._exit(1)


@contextlib.contextmanager
def local_ranks(count: int, function: Callable[[], object], all_needed: bool) -> Iterator[Launch]:
    """This process is rank 0, and the other ranks call `function`. None of them outlives this."""
    store = serve_store(LOOPBACK)
    before = torch.get_num_threads()
    threads = before if "OMP_NUM_THREADS" in os.environ else threads_per_process(count)
    variables = os.environ | {
        "MASTER_ADDR": LOOPBACK,
        "MASTER_PORT": str(store.port),
        "WORLD_SIZE": str(count),
        "LOCAL_WORLD_SIZE": str(count),
        "OMP_NUM_THREADS": str(threads),
        "TORCHELASTIC_RUN_ID": "elocute",
        "TORCHELASTIC_RESTART_COUNT": "0",
    }
    children = []
    over = threading.Event()
    try:
        for rank in range(1, count):
            child = start_child(function, variables | {"RANK": str(rank), "LOCAL_RANK": str(rank)})
            children.append(child)
            if all_needed:
                watch = functools.partial(_end_with_child, rank, child, over)
                threading.Thread(target=watch, daemon=True).start()
        torch.set_num_threads(threads)
        yield Launch(0, count, 0, LOOPBACK, store.port, store_exists=True, is_for_one_run=True)
    finally:
        over.set()
        torch.set_num_threads(before)
        for child in children:
            child.kill()
            child.communicate()


def _end_with_parent() -> None:
    os.read(0, 1)
    os._exit(1)


def _receive() -> Any:
    sys.path[:], files = pickle.load(sys.stdin.buffer)
    for file in files:
        load_plugin(file)
    components, function = pickle.load(sys.stdin.buffer)
    for name, kind in components:
        register(name)(kind)
    return function


if __name__ == "__main__":
    with exit_on_error():
        work = _receive()
        threading.Thread(target=_end_with_parent, daemon=True).start()
        work()
