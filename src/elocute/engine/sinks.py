"""Where figures go: `metrics.jsonl`, the terminal and TensorBoard."""

import datetime
from pathlib import Path
from typing import Any, Protocol

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from elocute.engine.metrics_log import Record, append_record
from elocute.engine.position import Position
from elocute.engine.scores import format_scores
from elocute.engine.task import Sample
from elocute.errors import import_extra
from elocute.messages import log


class ValidationSink(Protocol):
    def validation(self, record: Record, worst: list[Sample]) -> None: ...


class Sink(ValidationSink, Protocol):
    def training(self, record: Record) -> None: ...


class FileSink:
    def __init__(self, path: Path) -> None:
        self._path = path

    def training(self, record: Record) -> None:
        append_record(self._path, record)

    def validation(self, record: Record, worst: list[Sample]) -> None:
        append_record(self._path, record)


class ConsoleSink:
    """A bar on a terminal, and plain lines anywhere else."""

    def __init__(self, position: Position, work_unit: str, may_draw: bool = True) -> None:
        self._position = position
        self._unit = work_unit
        console = Console(stderr=True)
        self.is_live = may_draw and console.is_terminal and not console.is_dumb_terminal
        self._bar = Progress(
            BarColumn(bar_width=16),
            TextColumn("{task.description}", markup=False),
            console=console,
            redirect_stdout=False,
            refresh_per_second=2,
            disable=not self.is_live,
        )
        self._row = self._bar.add_task("starting", total=position.total_steps)

    def __enter__(self) -> "ConsoleSink":
        if self.is_live:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self.is_live:
            self._bar.stop()

    def training(self, record: Record) -> None:
        at = self._position
        pace = at.job_seconds / max(at.step - at.job_first_step, 1)
        left = datetime.timedelta(seconds=round(min(pace * (at.total_steps - at.step), 1e12)))
        unit = self._unit.replace("_seconds", " s")
        line = (
            f"step {at.step:,}/{at.total_steps:,}  epoch {at.epoch}  loss {record['loss']:.3f}  "
            f"{record[f'{self._unit}_per_second']:,.0f} {unit}/s  {left} left"
        )
        if self.is_live:
            self._bar.update(self._row, completed=at.step, description=line)
        else:
            log.info("%s", line)

    def validation(self, record: Record, worst: list[Sample]) -> None:
        scores = format_scores({key: x for key, x in record.items() if key.startswith("valid_")})
        log.info("step %s validation: %s", f"{record['step']:,}", scores)
        if worst and worst[0].errors:
            log.info("  worst: %.100r\n     as: %.100r", worst[0].reference, worst[0].output)


class TensorBoardSink:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._module = import_extra(
            "torch.utils.tensorboard", "tensorboard", "train.summary_interval_steps"
        )

    def opened(self, step: int) -> Any:
        """A context in which to write; TensorBoard forgets what it had after `step`."""
        self._writer = self._module.SummaryWriter(str(self._folder), purge_step=step + 1)
        return self._writer

    def training(self, record: Record) -> None:
        for key, value in record.items():
            if key != "step":
                group = "valid" if key.startswith("valid_") else "train"
                tag = f"{group}/{key.removeprefix('valid_')}"
                self._writer.add_scalar(tag, value, record["step"])

    def validation(self, record: Record, worst: list[Sample]) -> None:
        self.training({key: x for key, x in record.items() if key.startswith(("valid_", "step"))})
        # Indented, so that Markdown shows the transcripts as they are.
        lines = (f"    {text!r}" for s in worst[:5] for text in (s.name, s.reference, s.output))
        self._writer.add_text("valid/worst", "\n".join(lines), record["step"])
        self._writer.flush()
