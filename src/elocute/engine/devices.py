"""The device, its precision, and its random numbers."""

import contextlib
import os
from collections.abc import Iterator

import numpy as np
import torch

from elocute.errors import ElocuteError, gist
from elocute.messages import log

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
_DTYPES["amp"] = torch.float16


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


def choose_dtype(precision: str, device: torch.device) -> torch.dtype:
    if precision == "amp" and device.type != "cuda":
        log.warning("fp16 is asked for where there is a GPU; with none, training is in fp32")
    elif precision != "auto":
        return _DTYPES[precision]
    if device.type != "cuda":
        return torch.float32
    return torch.bfloat16 if torch.cuda.get_device_capability(device)[0] >= 8 else torch.float16


def seed_generators(seed: int, step: int, device: torch.device, stream: int = 0) -> None:
    """Gives each step its own random stream, so that no generator's state needs saving."""
    key = (2, step, stream) if stream else (2, step)
    value = int(np.random.SeedSequence(seed, spawn_key=key).generate_state(1, np.uint64)[0])
    if device.type == "cpu":
        torch.default_generator.manual_seed(value)  # much quicker than seeding every device
    else:
        torch.manual_seed(value)


@contextlib.contextmanager
def deterministic_algorithms(enabled: bool) -> Iterator[None]:
    if not enabled or torch.are_deterministic_algorithms_enabled():
        yield
        return
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)
