"""Choosing a device, and keeping its random numbers apart from the caller's."""

import contextlib
import random
from collections.abc import Iterator

import numpy as np
import torch

from elocute.errors import ElocuteError, gist

PRECISIONS = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def choose_device(name: str) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(name)
        torch.zeros(1, device=device).item()
    except Exception as error:  # each kind of device fails in its own way
        reason = gist(error, 100).split(". ")[0]
        raise ElocuteError(f"device {name!r} cannot be used ({reason}); try auto or cpu") from None
    return device


def upload(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Moves it, without waiting for the work that a GPU has queued."""
    if device.type == "cuda" and tensor.is_cpu and not tensor.is_pinned():
        tensor = tensor.contiguous().pin_memory()
    return tensor.to(device, non_blocking=tensor.is_cpu)  # a copy to the host must be waited for


def has_bfloat16(device: torch.device) -> bool:
    """Whether it is a GPU that computes in that."""
    return device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= 8


def multiplies_bfloat16(device: torch.device) -> bool:
    """Whether it is a CPU with instructions for that, which make it quicker than float32."""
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
def preserved_random_state(device: torch.device | None = None) -> Iterator[None]:
    """Puts back Python's, numpy's and torch's generators; the GPUs' too if `device` is one."""
    gpus = range(torch.cuda.device_count()) if device and device.type == "cuda" else ()
    python_state = random.getstate()
    numpy_state = np.random.get_state()
    try:
        with torch.random.fork_rng(gpus):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
