"""A step and a validation that really run out of memory must split their batches, and go on."""

import contextlib
import gc
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import torch

from benchmarks.gpu.families import lower_loss_scale, train_step

_SHARE = 0.7  # of the memory that the work took when it had plenty
# The weights stay as they are and nothing is drawn, so the same work gives the same result.
_REPEATABLE = "optim.lr=1e-12", "model.dropout=0", "train.gradient_accumulation_steps=auto"


class Squeezed(NamedTuple):
    failures: int  # to allocate
    difference: float  # relative, from the result with plenty of memory


def _failures() -> int:
    return torch.cuda.memory_stats()["num_ooms"]


@contextlib.contextmanager
def _limited_to(size: float) -> Iterator[None]:
    """The rest still seems free, as it does in the gaps between allocations."""
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(size / torch.cuda.mem_get_info()[1])
    try:
        yield
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


def _squeeze(work: Callable[[], float]) -> Squeezed:
    gc.collect()
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    at_rest, reserved = torch.cuda.memory_allocated(), torch.cuda.memory_reserved()
    expected = work()
    needed = torch.cuda.max_memory_allocated() - at_rest
    before = _failures()
    with _limited_to(reserved + _SHARE * needed):
        actual = work()
    return Squeezed(_failures() - before, abs(actual / expected - 1))


def in_little_memory(recipe: Sequence[str], folder: Path) -> dict[str, Squeezed]:
    """`recipe` needs validation data."""
    step = train_step(*recipe, *_REPEATABLE, device="cuda", folder=folder)
    lower_loss_scale(step)
    step.task.model.train()
    with contextlib.closing(step.batches(0)) as batches:
        batch = next(batches)

    def gradient_norm() -> float:
        (values,) = [*step.run(batch).read, *step.read()]
        return values["grad_norm"]

    gradient_norm()  # the optimizer and CUDA's libraries take their memory
    return {
        "a step's gradient": _squeeze(gradient_norm),
        "validation's loss": _squeeze(lambda: step.validate().metrics["loss"]),
    }
