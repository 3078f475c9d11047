"""Loading ahead in other processes."""

import os
import signal
from collections.abc import Callable, Generator, Iterable
from typing import Any, TypeVar

import torch
from torch.utils.data import DataLoader, Dataset

from elocute.machine import usable_cores

Job = TypeVar("Job")
Result = TypeVar("Result")


class _Jobs(Dataset[Any]):
    def __init__(self, work: Callable[[Any], Any]) -> None:
        self._work = work

    def __getitem__(self, job: Any) -> Any:
        return self._work(job)


def _unchanged(result: Result) -> Result:
    return result


def _leave_signals_to_the_trainer(_: int) -> None:
    """Terminals and schedulers signal every process of a job; the trainer needs time to save."""
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
        signal.signal(number, signal.SIG_IGN)


def _default_workers(device: torch.device) -> int:
    """On a CPU the cores are better spent on arithmetic."""
    if device.type == "cpu":
        return 0
    processes = os.environ.get("LOCAL_WORLD_SIZE", "")
    each = usable_cores() // max(int(processes) if processes.isdecimal() else 1, 1)
    return min(8, max(each - 1, 0))


def map_in_workers(
    work: Callable[[Job], Result], jobs: Iterable[Job], workers: int | None, device: torch.device
) -> Generator[Result, None, None]:
    """`map`, in order. Closing the generator ends the workers."""
    workers = _default_workers(device) if workers is None else workers
    if not workers:
        yield from map(work, jobs)
        return
    loader = DataLoader(
        _Jobs(work),
        batch_size=None,
        sampler=jobs,
        num_workers=workers,
        collate_fn=_unchanged,
        pin_memory=device.type == "cuda",
        worker_init_fn=_leave_signals_to_the_trainer,
        generator=torch.Generator(),
        # Any other start method would run the user's script again in each worker.
        multiprocessing_context="fork",
    )
    results: Any = iter(loader)
    try:
        yield from results
    finally:
        # The workers ignore SIGTERM, so Python would wait for them for ever at exit.
        results._shutdown_workers()
