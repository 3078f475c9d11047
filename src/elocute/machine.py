"""What this machine gives a process: its cores, and its signals."""

import contextlib
import os
import signal
import threading
from collections.abc import Iterable, Iterator
from typing import Any


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _gets_signals() -> bool:
    return threading.current_thread() is threading.main_thread()


@contextlib.contextmanager
def handling(numbers: Iterable[int], handler: Any) -> Iterator[None]:
    before = {number: signal.signal(number, handler) for number in numbers if _gets_signals()}
    try:
        yield
    finally:
        for number, former in before.items():
            signal.signal(number, signal.SIG_DFL if former is None else former)


def survive_save_requests() -> None:
    """SIGUSR1 asks for a save. Outside the loop there is none to make, and it would kill."""
    if _gets_signals() and signal.getsignal(signal.SIGUSR1) == signal.SIG_DFL:
        signal.signal(signal.SIGUSR1, signal.SIG_IGN)
