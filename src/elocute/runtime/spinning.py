"""Keeps torch's threads from spinning while other processes want the cores.

Between two operations an OpenMP thread spins for milliseconds, which is quickest on an idle
machine. On a busy one it holds a core for which the thread that it waits for is queued. GNU OpenMP
hardly spins while it has more threads than there are cores, so some idle threads switch spinning
off for as long as they live. The working threads stay as they are, and so do the results.
"""

import contextlib
import ctypes
import os
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import torch

_TASKS = Path("/proc/self/task")
_INTERVAL_SECONDS = 0.25
_CROWDED = 0.35  # threads that are queued, on average; one busy process makes it 0.5 or more
# Threads that sleep queue more, so spinning is tried again after so many intervals without it.
_FIRST_HOLD, _LONGEST_HOLD = 8, 64


def _queued_nanoseconds() -> dict[str, int]:
    """How long each of this process's threads has waited for a core."""
    waits = {}
    for task in _TASKS.iterdir():
        with contextlib.suppress(OSError, IndexError):  # it has ended
            waits[task.name] = int((task / "schedstat").read_bytes().split()[1])
    return waits


def _watch_queue(is_over: threading.Event) -> bool:
    """Waits for an interval, and says whether the cores were crowded in it."""
    before, began = _queued_nanoseconds(), time.monotonic_ns()
    if is_over.wait(_INTERVAL_SECONDS):
        return False
    after = _queued_nanoseconds()
    queued = sum(after[task] - before[task] for task in after.keys() & before.keys())
    return queued > _CROWDED * (time.monotonic_ns() - began)


def _start_idle_team(threads: int) -> None:
    """OpenMP keeps a team's threads, asleep, until the thread that started it ends."""
    openmp = ctypes.CDLL(torch._C.__file__)
    spare_cores = max(len(os.sched_getaffinity(0)) - threads, 0)
    # The team counts its caller, and must add one thread more than there are cores for.
    openmp.GOMP_parallel(openmp.omp_get_thread_num, None, spare_cores + 2, 0)


def _hold_while_crowded(threads: int, intervals: int, is_over: threading.Event) -> None:
    _start_idle_team(threads)
    for _ in range(intervals):
        if not _watch_queue(is_over):
            return


def _started(function: Callable[..., None], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=function, args=arguments, name=function.__name__, daemon=True)
    thread.start()
    return thread


def _watch(threads: int, is_over: threading.Event) -> None:
    hold = _FIRST_HOLD
    while not is_over.is_set():
        if _watch_queue(is_over):
            _started(_hold_while_crowded, threads, hold, is_over).join()
            hold = _LONGEST_HOLD
        else:
            hold = _FIRST_HOLD


@contextlib.contextmanager
def sharing_cores() -> Iterator[None]:
    """It needs Linux, and a torch that uses OpenMP. Elsewhere it does nothing."""
    threads = torch.get_num_threads()
    if threads == 1 or not (_TASKS.is_dir() and torch.backends.openmp.is_available()):
        yield
        return
    is_over = threading.Event()
    watcher = _started(_watch, threads, is_over)
    try:
        yield
    finally:
        is_over.set()
        watcher.join()
