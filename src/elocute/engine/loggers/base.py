"""What a logger is."""

import contextlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from elocute.config.components import LOGGERS
from elocute.config.section import Component
from elocute.scoring.evaluation import Sample
from elocute.store.metrics_log import Record


class Logger:
    """Gets each line of `metrics.jsonl`, on rank 0."""

    def opened(
        self, folder: Path, settings: Mapping[str, Any], step: int
    ) -> contextlib.AbstractContextManager[None]:
        """A context that lasts for one job, which begins after `step`."""
        return contextlib.nullcontext()

    def training(self, record: Record) -> None:
        """A line of training figures."""

    def validation(self, record: Record, worst: Sequence[Sample]) -> None:
        """A line of validation scores, and the examples with the most errors."""


class LoggerConfig(Component):
    """Register a subclass to add a logger, and name it under `loggers`."""

    registry = LOGGERS

    kind: str = ""
    """The registered name. It defaults to the logger's own name under `loggers`."""

    def build(self) -> Logger:
        """Raises an `ElocuteError` if something that it needs is missing."""
        raise NotImplementedError
