"""When to save, and which checkpoints to keep."""

from collections.abc import Callable
from typing import Any

from elocute.engine.config import CheckpointConfig
from elocute.engine.position import Position
from elocute.errors import ElocuteError
from elocute.messages import log
from elocute.shard import Shard
from elocute.store.checkpoints import Checkpoint
from elocute.store.folder import RunFolder
from elocute.store.metrics_log import sync


class Saver:
    def __init__(
        self,
        config: CheckpointConfig,
        position: Position,
        folder: RunFolder,
        ranking: Callable[[], list[int]],
        shard: Shard,
    ) -> None:
        """`ranking` gives the steps that may count as the best, the best first."""
        self._config = config
        self._position = position
        self._folder = folder
        self._ranking = ranking
        self._shard = shard
        self._milestones = {epoch * position.steps_per_epoch for epoch in config.milestones}
        self._saved_at: dict[int, float] = {}  # training seconds, by step
        self._last_save = position.job_seconds

    def is_due(self, just_validated: bool) -> bool:
        config = self._config
        at = self._position
        return (
            at.at_multiple(config.every_steps)
            or at.at_multiple((config.every_epochs or 0) * at.steps_per_epoch)
            or at.step in self._milestones
            or at.job_seconds - self._last_save >= (config.every_seconds or float("inf"))
            or (just_validated and at.step in self._ranking()[: config.keep_best])
        )

    def save(self, snapshot: Callable[[], Checkpoint], is_last: bool, prune: bool) -> bool:
        """Returns whether it saved. Only a job's last save raises: a full disk may get room."""
        step = self._position.step
        self._saved_at[step] = self._position.seconds
        try:
            sync(self._folder.metrics)  # the log must never be behind a checkpoint
            self._folder.checkpoints.write(step, snapshot(), self._shard)
        except OSError as error:
            problem = f"step {step:,} could not be saved in {self._folder} ({error.strerror})"
            if is_last:
                raise ElocuteError(
                    f"{problem}; the earlier checkpoints are whole. Make room and run the same "
                    "command again."
                ) from None
            log.warning("%s; training goes on, and the earlier checkpoints are whole", problem)
            return False
        else:
            if prune and not self._shard.index:
                self._prune()
            return True
        finally:
            self._last_save = self._position.job_seconds

    def _prune(self) -> None:
        config = self._config
        store = self._folder.checkpoints
        steps = store.steps()
        # Asked before the ranking is, so that a score cannot arrive unseen between the two.
        scored_up_to = self._folder.unscored_after()
        kept = {*steps[-config.keep_last :], *self._milestones}
        kept.update([step for step in self._ranking() if step in steps][: config.keep_best])
        if scored_up_to is not None:
            kept.update(step for step in steps if step > scored_up_to)
        if config.keep_every_hours:
            span = config.keep_every_hours * 3600
            first_of_span = {self._saved_at.get(step, 0) // span: step for step in reversed(steps)}
            kept.update(step for index, step in first_of_span.items() if index)
        for step in set(steps) - kept:
            store.delete(step)
        self._saved_at = {step: time for step, time in self._saved_at.items() if step in kept}

    def state_dict(self) -> dict[str, Any]:
        return {"saved_at": list(self._saved_at.items())}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._saved_at = dict(state["saved_at"])
