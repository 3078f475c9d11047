"""What this machine gives a process: its cores, its memory and its signals."""

import contextlib
import ctypes
import math
import os
import platform
import signal
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

_MIB = 2**20
_TRIM_THRESHOLD, _TOP_PAD, _MMAP_THRESHOLD = -1, -2, -3  # glibc's numbers for them


def _quota_in(group: Path) -> float:
    """In cores, under either version of cgroups."""
    for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):
        with contextlib.suppress(OSError, ValueError):  # no such file, or "max"
            quota, period = map(int, " ".join((group / x).read_text() for x in names).split())
            if quota > 0:
                return quota / period
    return math.inf


def _memory_limit_in(group: Path) -> float:
    for name in ("memory.max", "memory.limit_in_bytes"):
        with contextlib.suppress(OSError, ValueError):
            return int((group / name).read_text())
    return math.inf


def _control_groups(controller: str, root: Path) -> Iterator[Path]:
    """This process's, and those above, which limit it too. A container's own may be the topmost."""
    try:
        lines = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    for line in lines:
        _, controllers, name = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = Path(name.lstrip("/"))
            mount = root / "sys/fs/cgroup" / (controller if controllers else "")
            yield from (mount / x for x in (group, *group.parents))


def cpu_quota(root: Path = Path("/")) -> float:
    """The cores' worth of time that a container or a service may use; infinite if it is free."""
    return min(map(_quota_in, _control_groups("cpu", root)), default=math.inf)


def usable_memory(root: Path = Path("/")) -> int:
    """In bytes: the machine's, or a container's limit."""
    installed = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return int(min([installed, *map(_memory_limit_in, _control_groups("memory", root))]))


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return math.ceil(min(cores or 1, cpu_quota()))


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
        return_freed_memory()


def return_freed_memory() -> None:
    """glibc keeps the holes that each thread leaves in its heap, unless it is told not to."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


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
