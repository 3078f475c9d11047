"""Tries the hardest batches before the first step, so that a run does not fail hours in."""

import contextlib
from typing import Any

import torch

from elocute.engine.parallel.dtensors import local
from elocute.engine.step.step import TrainStep
from elocute.runtime.devices import gpu_memory
from elocute.runtime.errors import ElocuteError, is_out_of_memory, listing
from elocute.runtime.messages import log

_MARGIN = 0.05  # of a GPU's memory: for gaps between allocations, and for NCCL


class DoesNotFit(ElocuteError):
    pass


def _fits(train_step: TrainStep[Any], batch: Any, margin_bytes: int = 0) -> bool:
    try:
        # Stands in for what the first step allocates: the optimizer's state, and DDP's buckets.
        reserved = []
        for parameter in train_step.parameters:
            copies = train_step.state.strategy.gradient_copies
            if parameter not in train_step.optimizer.state:
                copies += train_step.state_size
            reserved.append(local(parameter).new_zeros(copies, local(parameter).numel()))
        if margin_bytes:
            reserved.append(torch.empty(margin_bytes, dtype=torch.uint8, device=train_step.device))
        train_step.accumulate(batch)
        del reserved
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        return False
    finally:
        train_step.optimizer.zero_grad()
    return True


def _warm_up(train_step: TrainStep[Any], batch: Any) -> None:
    """CUDA's libraries take memory of their own at first use, which must not be at the peak."""
    task = train_step.task
    if count := len(task.names(batch)):
        with contextlib.suppress(ValueError):  # BatchNorm may refuse a batch of one
            _fits(train_step, task.split(batch, count)[0])


def _margin_bytes(train_step: TrainStep[Any]) -> int:
    """A run that resumes in one process needs none. It keeps its split, and so its results, for as
    long as that fits, and can still split again at a later step."""
    memory = gpu_memory(train_step.device)
    if not memory or (train_step.has_begun and not train_step.mesh.devices):
        return 0
    return int(_MARGIN * memory.total)


def _split_to_fit(train_step: TrainStep[Any], batch: Any, may_split: bool) -> None:
    names = train_step.task.names(batch)
    # torch's sharding cannot go on after a failure.
    is_whole = train_step.state.strategy.is_whole
    while may_split and is_whole and train_step.micro_batches < len(names):
        if _fits(train_step, batch, _margin_bytes(train_step)):
            return
        train_step.micro_batches = min(2 * train_step.micro_batches, len(names))
    if _fits(train_step, batch):  # the margin is no reason to refuse a run
        return
    if train_step.micro_batches >= len(names):
        cure = "lower data.max_seconds or data.max_length"
    elif is_whole:
        cure = "set train.gradient_accumulation_steps=auto"
    else:
        cure = "raise train.gradient_accumulation_steps"
    raise DoesNotFit(
        f"the hardest batch does not fit in memory on {train_step.device} in "
        f"{train_step.micro_batches} micro-batch(es); {cure}. It holds:{listing(names, most=5)}"
    )


def fit_in_memory(train_step: TrainStep[Any], may_split: bool) -> None:
    """Doubles `train_step.micro_batches` until they fit, if it may. Leaves the model as it was.

    On a GPU, the same batches also give fp16 its first loss scale.
    """
    task = train_step.task
    before = train_step.micro_batches
    with train_step.buffers.unchanged():
        batches = task.hardest_batches()
        if batches and train_step.device.type == "cuda" and train_step.state.strategy.is_whole:
            _warm_up(train_step, batches[0])
        for batch in batches:
            _split_to_fit(train_step, batch, may_split)
    train_step.micro_batches = max(train_step.mesh.world.gather(train_step.micro_batches))
    if batches and train_step.device.type == "cuda":
        train_step.find_loss_scale(batches[0])
    if train_step.micro_batches != before and train_step.mesh.is_rank_zero:
        log.info(
            "Each batch is split into %d micro-batches, to fit in memory.", train_step.micro_batches
        )
