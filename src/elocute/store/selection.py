"""Which of a run's checkpoints are used: to resume, or to infer."""

from collections.abc import Iterator

from torch import Tensor

from elocute.runtime.errors import ElocuteError, listing
from elocute.runtime.messages import log
from elocute.runtime.shard import WHOLE, Shard
from elocute.store.checkpoints import Checkpoint, DamagedCheckpoint, map_checkpoint, read_weights
from elocute.store.folder import RunFolder
from elocute.store.metrics_log import Record
from elocute.store.objective import Objective


def newest_whole_checkpoint(folder: RunFolder, shard: Shard = WHOLE) -> Checkpoint | None:
    """For the trainer, which holds the lock: the damaged ones that it passes are set aside."""
    store = folder.checkpoints
    damaged = {}
    for step in reversed(shard.gather(store.steps())[0]):
        try:
            checkpoint = map_checkpoint(store.path(step), shard)
        except DamagedCheckpoint as error:
            damaged[step] = str(error)
            continue
        if shard.index == 0:
            for lost, reason in damaged.items():
                log.warning("%s; the checkpoint is moved to %s", reason, store.set_aside(lost))
        return checkpoint
    if damaged:
        raise ElocuteError(
            f"{folder} has no whole checkpoint to resume from. Restore one, or delete "
            f"{store.folder} to train from the start.{listing(list(damaged.values()))}"
        )
    return None


def ranked_steps(folder: RunFolder, scores: list[Record]) -> list[int]:
    """The scored steps, the best first, by the objective of the run's last job."""
    best = folder.last_job().get("best")  # a converted model has none
    return Objective(*best["objective"]).ranking(scores, best["after_step"]) if best else []


def candidate_steps(folder: RunFolder, checkpoint: str | int) -> list[int]:
    """The step that `checkpoint` names, and then those that would be averaged with it."""
    steps = folder.checkpoints.steps()
    if not steps:
        folder.jobs()  # says so if this is no run at all
        raise ElocuteError(f"{folder} has no checkpoint yet; let it train for longer")
    if checkpoint == "last":
        return steps[::-1]
    if checkpoint == "best":
        ranking = ranked_steps(folder, folder.scores(folder.reporting_job()))
        if not set(ranking) & set(steps):
            raise ElocuteError(f"no checkpoint of {folder} has been scored; use the last")
        return [step for step in ranking if step in steps]
    if str(checkpoint) not in map(str, steps):
        raise ElocuteError(
            f"{folder} has no checkpoint {checkpoint}; choose last, best or one of the steps "
            f"{', '.join(map(str, steps[-10:]))}"
        )
    return [step for step in steps[::-1] if step <= int(checkpoint)]


def _readable(folder: RunFolder, checkpoint: str | int) -> Iterator[dict[str, Tensor]]:
    for step in candidate_steps(folder, checkpoint):
        try:
            yield read_weights(folder.checkpoints.path(step))
        except DamagedCheckpoint as error:
            if str(step) == str(checkpoint):
                raise
            log.warning("%s; that checkpoint is passed over", error)


def select_weights(
    folder: RunFolder, checkpoint: str | int = "last", average: int = 1
) -> dict[str, Tensor]:
    """The mean of the `average` last or best checkpoints, or of those up to a step."""
    if average < 1:
        raise ElocuteError(f"average must be at least 1, not {average}")
    readable = _readable(folder, checkpoint)
    mean: dict[str, Tensor] = {}
    for count in range(average):
        weights = next(readable, None)
        if weights is None and not count:
            raise ElocuteError(f"{folder} has no whole checkpoint; restore one from a copy")
        if weights is None:
            raise ElocuteError(
                f"{folder} has only {count} usable checkpoint(s), not {average}; "
                "checkpoint.keep_last and checkpoint.keep_best say how many a run keeps"
            )
        for name, value in weights.items():
            if name not in mean:
                mean[name] = value
            elif value.is_floating_point():
                mean[name] = mean[name].lerp(value, 1 / (count + 1))
    return mean
