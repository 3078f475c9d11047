"""Tries the hardest batches before the first step, so that a run does not fail hours in."""

from typing import Any

from elocute.engine.parallel.dtensors import local
from elocute.engine.step import TrainStep
from elocute.errors import ElocuteError, is_out_of_memory, listing
from elocute.messages import log


class DoesNotFit(ElocuteError):
    pass


def _fits(train_step: TrainStep[Any], batch: Any) -> bool:
    try:
        # Stands in for what the first step allocates: the optimizer's state, and DDP's buckets.
        buckets = train_step.state.strategy.gradient_copies
        reserved = [
            local(p).new_zeros(
                buckets + train_step.state_size * (p not in train_step.optimizer.state),
                local(p).numel(),
            )
            for p in train_step.parameters
        ]
        train_step.accumulate(batch)
        del reserved
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        return False
    finally:
        train_step.optimizer.zero_grad()
    return True


def _split_to_fit(train_step: TrainStep[Any], batch: Any, may_split: bool) -> None:
    names = train_step.task.names(batch)
    while not _fits(train_step, batch):
        can_split = train_step.micro_batches < len(names)
        # torch's sharding cannot go on after a failure.
        is_whole = train_step.state.strategy.is_whole
        if not (can_split and may_split and is_whole):
            if not can_split:
                cure = "lower data.max_seconds or data.max_length"
            elif is_whole:
                cure = "set train.gradient_accumulation_steps=auto"
            else:
                cure = "raise train.gradient_accumulation_steps"
            raise DoesNotFit(
                f"the hardest batch does not fit in memory on {train_step.device} in "
                f"{train_step.micro_batches} micro-batch(es); {cure}. It holds:"
                f"{listing(names, most=5)}"
            )
        train_step.micro_batches = min(2 * train_step.micro_batches, len(names))


def fit_in_memory(train_step: TrainStep[Any], may_split: bool) -> None:
    """Doubles `train_step.micro_batches` until they fit, if it may. Leaves the model as it was."""
    task = train_step.task
    before = train_step.micro_batches
    with train_step.buffers.unchanged():
        for batch in task.hardest_batches():
            _split_to_fit(train_step, batch, may_split)
    train_step.micro_batches = max(train_step.mesh.world.gather(train_step.micro_batches))
    if train_step.micro_batches != before and train_step.mesh.is_rank_zero:
        log.info(
            "Each batch is split into %d micro-batches, to fit in memory.", train_step.micro_batches
        )
