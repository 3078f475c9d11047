"""Tries the hardest batches before the first step, so that a run does not fail hours in."""

from typing import Any

from elocute.engine.learner import Learner
from elocute.errors import ElocuteError, is_out_of_memory, listing
from elocute.messages import log
from elocute.parallel.shards import local


class DoesNotFit(ElocuteError):
    pass


def _fits(learner: Learner[Any], batch: Any) -> bool:
    try:
        # Stands in for the two moments, which the optimizer allocates at its first step.
        moments = [
            local(p).new_zeros(2, local(p).numel())
            for p in learner.parameters
            if p not in learner.optimizer.state
        ]
        learner.accumulate(batch)
        del moments
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        return False
    finally:
        learner.optimizer.zero_grad()
    return True


def fit_in_memory(learner: Learner[Any], may_split: bool) -> None:
    """Doubles `learner.micro_batches` until they fit, if it may. Leaves the model as it was."""
    task = learner.task
    before = learner.micro_batches
    buffers = [(buffer, buffer.clone()) for buffer in task.model.buffers()]
    for batch in task.hardest_batches():
        names = task.names(batch)
        while not _fits(learner, batch):
            can_split = learner.micro_batches < len(names)
            # torch's sharding cannot go on after a failure.
            is_whole = learner.state.layout.is_whole
            if not (can_split and may_split and is_whole):
                cure = "set train.micro_batches=auto" if is_whole else "raise train.micro_batches"
                cure = cure if can_split else "lower data.max_seconds or data.max_length"
                raise DoesNotFit(
                    f"the hardest batch does not fit in memory on {learner.device} in "
                    f"{learner.micro_batches} piece(s); {cure}. It holds:{listing(names, most=5)}"
                )
            learner.micro_batches = min(2 * learner.micro_batches, len(names))
    for buffer, original in buffers:
        buffer.copy_(original)
    learner.micro_batches = max(learner.team.everyone.gather(learner.micro_batches))
    if learner.micro_batches != before and learner.team.is_leader:
        log.info("Each batch is split into %d pieces, to fit in memory.", learner.micro_batches)
