"""Choosing a device, working around its faults, and keeping its random numbers to ourselves."""

import contextlib
import functools
import os
import random
import threading
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np
import torch

from elocute.runtime import metal
from elocute.runtime.errors import ElocuteError, gist
from elocute.runtime.machine import cpu_quota, usable_cores

PRECISIONS = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
_GPUS = ("cuda", "mps")


@functools.cache
def _heed_cpu_quota() -> None:
    """torch starts a thread for each of the machine's cores, whatever a container may use."""
    if cpu_quota() < torch.get_num_threads() and "OMP_NUM_THREADS" not in os.environ:
        torch.set_num_threads(usable_cores())


def choose_device(name: str) -> torch.device:
    _heed_cpu_quota()
    if name == "auto":
        if torch.cuda.is_available():
            return torch.device("cuda")
        return torch.device("mps" if metal.has_working_gpu() else "cpu")
    try:
        device = torch.device(name)
        torch.zeros(1, device=device).item()
    except Exception as error:  # each kind of device fails in its own way
        reason = gist(error, 100).split(". ")[0]
        raise ElocuteError(f"device {name!r} cannot be used ({reason}); try auto or cpu") from None
    return device


def upload(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Moves it, without waiting for the work that a GPU has queued."""
    if device.type != "cuda" or not tensor.is_cpu:
        # Any other copy is waited for. MPS would read a source that has since been freed.
        return tensor.to(device)
    pinned = tensor if tensor.is_pinned() else tensor.contiguous().pin_memory()
    return pinned.to(device, non_blocking=True)


def tensor_bytes(value: object) -> int:
    """Of all the tensors in a batch."""
    if isinstance(value, torch.Tensor):
        return value.numel() * value.element_size()
    if isinstance(value, tuple | list):
        return sum(map(tensor_bytes, value))
    if isinstance(value, Mapping):
        return sum(map(tensor_bytes, value.values()))
    return 0


class GpuMemory(NamedTuple):
    """In bytes."""

    total: int
    free: int  # with what torch has reserved and is not using
    allocated: int  # by this process's tensors


def gpu_memory(device: torch.device) -> GpuMemory | None:
    """None if it is no GPU. A Mac's has the part of the host's memory that Metal recommends."""
    if device.type == "mps":
        total, allocated = torch.mps.recommended_max_memory(), torch.mps.current_allocated_memory()
        return GpuMemory(total, max(total - allocated, 0), allocated)
    if device.type != "cuda":
        return None
    unreserved, total = torch.cuda.mem_get_info(device)
    allocated = torch.cuda.memory_allocated(device)
    return GpuMemory(total, unreserved + torch.cuda.memory_reserved(device) - allocated, allocated)


class _WithoutCudnnAttention(contextlib.ContextDecorator):
    """From Hopper on, torch prefers cuDNN's attention, which builds a plan for each new shape.

    Nearly every batch has a new shape, and so has each token of a search. The switch is the whole
    process's, so the last thread to leave puts it back.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._inside = 0
        self._was_enabled = True

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                self._was_enabled = torch.backends.cuda.cudnn_sdp_enabled()
                torch.backends.cuda.enable_cudnn_sdp(False)
            self._inside += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                torch.backends.cuda.enable_cudnn_sdp(self._was_enabled)


without_cudnn_attention = _WithoutCudnnAttention()


def has_bfloat16(device: torch.device) -> bool:
    """Whether it is a GPU that computes in bfloat16."""
    return device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 8


def multiplies_bfloat16(device: torch.device) -> bool:
    """Whether it is a CPU whose bfloat16 instructions make that quicker than float32."""
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def seed_generators(seed: int, step: int, device: torch.device, stream: int = 0) -> None:
    """Gives each step its own random stream, so that no generator's state needs saving."""
    key = (2, step, stream) if stream else (2, step)
    value = int(np.random.SeedSequence(seed, spawn_key=key).generate_state(1, np.uint64)[0])
    if device.type == "cpu":
        torch.default_generator.manual_seed(value)  # much quicker than seeding every device
    else:
        torch.manual_seed(value)
    # A plugin may draw from these.
    random.seed(value)
    np.random.seed(value % 2**32)


@contextlib.contextmanager
def preserve_random_state(device: torch.device | None = None) -> Iterator[None]:
    """Puts back Python's, numpy's and torch's generators; the GPUs' too if `device` is one."""
    kind = device.type if device else "cpu"
    gpus = range(torch.get_device_module(kind).device_count()) if kind in _GPUS else ()
    python_state = random.getstate()
    numpy_state = np.random.get_state()
    try:
        with torch.random.fork_rng(gpus, device_type=kind if gpus else "cuda"):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
