"""Sends a run's figures to Weights & Biases."""

import contextlib
import html
import os
import sys
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

from elocute.config.section import OneOrMore
from elocute.engine.loggers import tracking
from elocute.engine.loggers.base import Logger, LoggerConfig
from elocute.runtime.environment import default_variables
from elocute.runtime.errors import ElocuteError, import_extra
from elocute.runtime.messages import log
from elocute.scoring.evaluation import Sample
from elocute.store.metrics_log import Record

_ID_FILE = "wandb.json"
# W&B would advertise its tracer of LLM calls, or start it, in a program that makes any.
_NO_WEAVE = {"WANDB_DISABLE_WEAVE": "true"}
_INTERRUPTED = 255  # the exit code that W&B shows as killed


def _table(samples: Sequence[Sample]) -> str:
    """Not a wandb.Table, which is an artifact, staged outside the run folder until it is synced."""
    rows = (
        "".join(f"<td>{html.escape(str(cell))}</td>" for cell in row)
        for row in (Sample._fields, *samples)
    )
    table = "".join(f"<tr>{row}</tr>" for row in rows)
    page = f'<meta charset="utf-8"><table style="white-space: pre-wrap">{table}</table>'
    return tracking.encodable(page)


class WandbConfig(LoggerConfig):
    project: str = "elocute"
    """The W&B project."""
    entity: str | None = None
    """The user or team. If null, W&B's default."""
    name: str | None = None
    """The run's name there. If null, its folder's."""
    mode: Literal["online", "offline"] | None = None
    """If null, `WANDB_MODE` decides."""
    tags: Annotated[list[str], OneOrMore] = []
    """The run's tags there."""

    def build(self) -> Logger:
        return WandbLogger(self)


class WandbLogger(Logger):
    def __init__(self, config: WandbConfig) -> None:
        self._wandb = import_extra("wandb", "wandb", "logging to Weights & Biases")
        self._config = config

    @contextlib.contextmanager
    def opened(self, folder: Path, settings: Mapping[str, Any], step: int) -> Iterator[None]:
        id_file = folder / _ID_FILE
        run_id = tracking.read_run_id(id_file) or uuid.uuid4().hex[:12]
        tracking.write_run_id(id_file, run_id)
        tidy_up = self._make_tidy_up()
        self._sender = tracking.Sender("W&B")
        try:
            with default_variables(_NO_WEAVE):
                self._run = self._start(folder.absolute(), run_id, settings)
        except Exception as error:
            self._sender.close(tidy_up)
            raise ElocuteError(
                f"W&B cannot start ({tracking.reason(error)}); run `wandb login` and check the "
                f"project and entity, or set its mode to offline. If its run was deleted, delete "
                f"{id_file} too"
            ) from error
        exit_code = 1
        try:
            yield
            exit_code = 0
        except (KeyboardInterrupt, SystemExit):
            exit_code = _INTERRUPTED
            raise
        finally:
            run = self._run
            self._sender.close(lambda: run.finish(exit_code=exit_code), tidy_up)

    def training(self, record: Record) -> None:
        line = {"step": record["step"], **tracking.training_metrics(record)}
        self._sender.send(self._run.log, line)

    def validation(self, record: Record, worst: Sequence[Sample]) -> None:
        run = self._run
        line = {"step": record["step"], **tracking.validation_metrics(record)}
        samples = worst[: tracking.MOST_SAMPLES]

        def send() -> None:
            table = {"valid/worst": self._wandb.Html(_table(samples))} if samples else {}
            run.log(line | table)

        self._sender.send(send)

    def _start(self, folder: Path, run_id: str, settings: Mapping[str, Any]) -> Any:
        run = self._wandb.init(
            project=self._config.project,
            entity=self._config.entity,
            name=self._config.name or os.environ.get("WANDB_NAME") or folder.name,
            mode=self._config.mode,
            tags=self._config.tags or None,
            dir=folder,
            id=run_id,
            resume="allow",
            config=tracking.shareable(settings),
            allow_val_change=True,
            reinit="create_new",  # leaves `wandb.run` to the caller
            settings=self._wandb.Settings(
                console="off",
                silent=True,
                # These would send the command line and git's remote, with any credentials in them.
                x_disable_meta=True,
                disable_git=True,
                finish_timeout=0.8 * tracking.PATIENCE_SECONDS,  # it gives up before we do
                finish_timeout_raises=True,
            ),
        )
        # W&B drops a line whose own step goes back, as ours does after a kill. So ours is a
        # metric, against which the others are drawn.
        run.define_metric("step", hidden=True)
        for group in ("train/*", "valid/*"):
            run.define_metric(group, step_metric="step")
        if not run.disabled:
            log.info("W&B: %s", f"offline, in {folder / 'wandb'}" if run.offline else run.url)
        return run

    def _make_tidy_up(self) -> Callable[[], None]:
        """W&B's service marks the environment and hooks the exit. This undoes what we cause."""
        was_running = "WANDB_SERVICE" in os.environ
        hooks = sys.exit, sys.excepthook

        def tidy_up() -> None:
            if was_running or self._wandb.run:
                return
            with contextlib.suppress(SystemExit):  # its way of saying that the service had died
                self._wandb.teardown()
            sys.exit, sys.excepthook = hooks

        return tidy_up
