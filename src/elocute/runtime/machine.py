"""What this machine gives a process: its cores, its memory and its signals."""

import contextlib
import ctypes
import os
import platform
import signal
import threading
from collections.abc import Iterable, Iterator
from typing import Any

_MIB = 2**20
_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD = -1, -2, -3  # glibc's numbers for them


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def threads_per_process(processes: int) -> int:
    return max(usable_cores() // processes, 1)


@contextlib.contextmanager
def reusing_freed_memory() -> Iterator[None]:
    """Keeps up to 512 MiB of it, which glibc would give back after each step and fault in anew."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    # Any setting stops glibc from raising these two itself, so they get the values it would reach.
    libc.mallopt(_MMAP_THRESHOLD, 32 * _MIB)
    libc.mallopt(_TRIM_THRESHOLD, 64 * _MIB)
    libc.mallopt(_MMAP_THRESHOLD, 128 * _MIB)  # an embedding's gradient; an old glibc declines
    libc.mallopt(_TOP_PAD, 512 * _MIB)
    try:
        yield
    finally:
        libc.mallopt(_MMAP_THRESHOLD, 32 * _MIB)
        libc.mallopt(_TOP_PAD, _MIB // 8)
        libc.malloc_trim(0)


def _gets_signals() -> bool:
    return threading.current_thread() is threading.main_thread()


@contextlib.contextmanager
def handle_signals(numbers: Iterable[int], handler: Any) -> Iterator[None]:
    """Handles these signals meanwhile, if this is the main thread."""
    before = {}
    if _gets_signals():
        before = {number: signal.signal(number, handler) for number in numbers}
    try:
        yield
    finally:
        for number, former in before.items():
            signal.signal(number, signal.SIG_DFL if former is None else former)


def survive_save_requests() -> None:
    """SIGUSR1 asks for a save. Outside the loop there is none to make, and it would kill."""
    if _gets_signals() and signal.getsignal(signal.SIGUSR1) == signal.SIG_DFL:
        signal.signal(signal.SIGUSR1, signal.SIG_IGN)
