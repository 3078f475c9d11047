"""The loggers that need no config: `metrics.jsonl`, the terminal and TensorBoard."""

import contextlib
import datetime
import threading
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from elocute.engine.loggers.base import Logger
from elocute.engine.loggers.tracking import training_metrics, validation_metrics
from elocute.engine.position import Position
from elocute.runtime.errors import import_extra
from elocute.runtime.messages import log
from elocute.scoring.evaluation import Sample, format_scores
from elocute.store.metrics_log import MetricsLog, Record


class FileLogger(Logger):
    def __init__(self, metrics: MetricsLog) -> None:
        self._metrics = metrics

    def training(self, record: Record) -> None:
        self._metrics.append(record)

    def validation(self, record: Record, worst: Sequence[Sample]) -> None:
        self._metrics.append(record)


class ConsoleLogger(Logger):
    """A bar on a terminal, and plain lines anywhere else."""

    def __init__(self, position: Position, work_unit: str) -> None:
        self._position = position
        self._unit = work_unit
        self._first: tuple[int, float] | None = None  # the step and the time of the first line
        console = Console(stderr=True)
        self.is_live = console.is_terminal and not console.is_dumb_terminal
        self._bar = Progress(
            BarColumn(bar_width=16),
            TextColumn("{task.description}", markup=False),
            console=console,
            redirect_stdout=False,
            refresh_per_second=2,
            disable=not self.is_live,
        )
        self._row = self._bar.add_task("starting", total=position.total_steps)

    @contextlib.contextmanager
    def opened(self, folder: Path, settings: Mapping[str, Any], step: int) -> Iterator[None]:
        with self._bar if self.is_live else contextlib.nullcontext():
            yield

    def training(self, record: Record) -> None:
        at = self._position
        # Counted from the first line, since much may have come before the first step.
        self._first = self._first or (at.step, at.job_seconds)
        first_step, first_seconds = self._first
        steps = at.step - first_step
        seconds = at.job_seconds - first_seconds
        if not steps:
            steps = at.step - at.job_first_step
            seconds = record["data_seconds"] + record["compute_seconds"]
        pace = seconds / max(steps, 1)
        left = datetime.timedelta(seconds=round(min(pace * (at.total_steps - at.step), 1e12)))
        unit = self._unit.replace("_seconds", " s")
        line = (
            f"step {at.step:,}/{at.total_steps:,}  epoch {at.epoch}  loss {record['loss']:.3f}  "
            f"{record[f'{self._unit}_per_second']:,.0f} {unit}/s  {left} left"
        )
        if self.is_live:
            self._bar.update(self._row, completed=at.step, total=at.total_steps, description=line)
        else:
            log.info("%s", line)

    def validation(self, record: Record, worst: Sequence[Sample]) -> None:
        scores = format_scores({key: x for key, x in record.items() if key.startswith("valid_")})
        log.info("step %s validation: %s", f"{record['step']:,}", scores)
        if worst and worst[0].errors:
            log.info("  worst: %.100r\n     as: %.100r", worst[0].reference, worst[0].output)


class TensorBoardLogger(Logger):
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._module = import_extra(
            "torch.utils.tensorboard", "tensorboard", "train.summary_interval_steps"
        )

    @contextlib.contextmanager
    def opened(self, folder: Path, settings: Mapping[str, Any], step: int) -> Iterator[None]:
        # TensorBoard forgets what it had after `step`.
        self._writer = self._module.SummaryWriter(str(self._folder), purge_step=step + 1)
        self._has_failed = False
        usual_hook = threading.excepthook

        def without_the_writers(failure: threading.ExceptHookArgs) -> None:
            """`_write` reports that one, with no traceback."""
            if not type(failure.thread).__module__.startswith("tensorboard."):
                usual_hook(failure)

        threading.excepthook = without_the_writers
        try:
            yield
        finally:
            self._write("close")
            threading.excepthook = usual_hook

    def _write(self, method: str, *arguments: Any) -> None:
        """Its writer cannot go on after a failure, which is no reason to lose the run."""
        try:
            if not self._has_failed:
                getattr(self._writer, method)(*arguments)
        except OSError as error:
            self._has_failed = True
            log.warning("%s: %s; this job writes no more summaries", self._folder, error.strerror)

    def training(self, record: Record) -> None:
        for tag, value in training_metrics(record).items():
            self._write("add_scalar", tag, value, record["step"])

    def validation(self, record: Record, worst: Sequence[Sample]) -> None:
        for tag, value in validation_metrics(record).items():
            self._write("add_scalar", tag, value, record["step"])
        # Indented, so that Markdown shows the transcripts as they are.
        lines = (f"    {text!r}" for s in worst[:5] for text in (s.name, s.reference, s.output))
        self._write("add_text", "valid/worst", "\n".join(lines), record["step"])
        self._write("flush")
