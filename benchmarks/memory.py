"""Peak memory: a process's, on Linux, and a GPU's."""

import ctypes
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch


def resident(key: str) -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith(key))


def with_peak_bytes(work: Callable[[], Any]) -> tuple[Any, int]:
    """The result, and the most that the work held beyond what the process had before."""
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    before = resident("VmRSS")
    result = work()
    return result, resident("VmHWM") - before


def peak_gpu_bytes(work: Callable[[], Any]) -> int:
    """The most that the work held beyond what the GPU had before."""
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    work()
    return torch.cuda.max_memory_allocated() - before
