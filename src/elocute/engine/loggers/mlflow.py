"""Sends a run's figures to MLflow, through a client, which leaves the caller's active run alone."""

import contextlib
import io
import json
import math
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import field_validator

from elocute.engine.loggers import tracking
from elocute.engine.loggers.base import Logger, LoggerConfig
from elocute.runtime.credentials import is_stand_in, redact
from elocute.runtime.errors import ElocuteError, import_extra
from elocute.runtime.messages import log
from elocute.scoring.evaluation import Sample
from elocute.store.metrics_log import Record

_ID_FILE = "mlflow.json"
_MAX_KEY = 250
_MAX_VALUE = 6000
_CHANGED = "changed."
_PASSWORD = re.compile(r"://[^/@:]*:[^/]*@|[?&;](password|pwd)=", re.IGNORECASE)


def _key(name: str) -> str:
    """MLflow refuses a whole batch for one character that it does not allow."""
    return re.sub(r"[^\w/.\- ]", "_", name)[: _MAX_KEY - len(_CHANGED)]


def _param(value: object) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return tracking.encodable(text)[:_MAX_VALUE]


class MlflowConfig(LoggerConfig):
    experiment: str = "elocute"
    """The MLflow experiment, which is made if need be."""
    tracking_uri: str | None = None
    """If null, `MLFLOW_TRACKING_URI`, or else `mlflow.db` in the working directory. A URI with a
    password must be given in that variable."""
    name: str | None = None
    """The run's name there. If null, its folder's."""

    @field_validator("tracking_uri")
    @classmethod
    def _has_no_password(cls, uri: str | None) -> str | None:
        if uri and _PASSWORD.search(uri):
            raise ValueError(
                "it holds a password; leave the key out, and set the environment variable "
                "MLFLOW_TRACKING_URI instead"
            )
        return uri

    def build(self) -> Logger:
        return MlflowLogger(self)


class MlflowLogger(Logger):
    def __init__(self, config: MlflowConfig) -> None:
        self._mlflow = import_extra("mlflow", "mlflow", "logging to MLflow")
        self._config = config

    @contextlib.contextmanager
    def opened(self, folder: Path, settings: Mapping[str, Any], step: int) -> Iterator[None]:
        id_file = folder.absolute() / _ID_FILE
        earlier_id = tracking.read_run_id(id_file)
        uri = self._config.tracking_uri or self._mlflow.get_tracking_uri()
        if is_stand_in(uri):
            raise ElocuteError(
                f"{uri} needs a token, which is never stored; give the whole URI again, as "
                "loggers.mlflow.tracking_uri=URI"
            )
        try:
            client = self._client = self._mlflow.MlflowClient(uri)
            run = self._start(id_file, earlier_id)
        except Exception as error:
            raise ElocuteError(
                f"MLflow cannot start at {redact(uri)} "
                f"({tracking.reason(error)}); check the experiment and the server, or give a "
                "tracking_uri such as sqlite:///mlflow.db"
            ) from None
        run_id = self._run_id = run.info.run_id
        self._sender = tracking.Sender("MLflow")
        status = "FAILED"
        try:
            self._send_settings(run, tracking.shareable(settings), step)
            yield
            status = "FINISHED"
        except (KeyboardInterrupt, SystemExit):
            status = "KILLED"
            raise
        finally:
            # It prints the run's address, with any password that the server's has.
            with contextlib.redirect_stdout(io.StringIO()) as printed:
                self._sender.close(lambda: client.set_terminated(run_id, status))
            for line in printed.getvalue().splitlines():
                log.info("%s", line)

    def training(self, record: Record) -> None:
        self._send_metrics(tracking.training_metrics(record), record["step"])

    def validation(self, record: Record, worst: Sequence[Sample]) -> None:
        self._send_metrics(tracking.validation_metrics(record), record["step"])
        if worst:
            paragraphs = (
                f"{s.name} ({s.errors} errors)\nreference: {s.reference}\n   output: {s.output}\n"
                for s in worst[: tracking.MOST_SAMPLES]
            )
            self._send_text("\n".join(paragraphs), f"worst/step-{record['step']:09d}.txt")

    def _start(self, id_file: Path, earlier_id: str | None) -> Any:
        client = self._client
        experiment = tracking.call_with_timeout(
            lambda: client.get_experiment_by_name(self._config.experiment)
        )
        if earlier_id:
            if run := self._live_run(earlier_id):
                client.update_run(earlier_id, status="RUNNING", name=self._config.name)
                return run
            log.warning("MLflow does not have the run %s; a new one is begun", earlier_id)
        experiment_id = experiment.experiment_id if experiment else self._new_experiment()
        # Always with a name: MLflow would draw one from the caller's random state.
        run = client.create_run(experiment_id, run_name=self._config.name or id_file.parent.name)
        tracking.write_run_id(id_file, run.info.run_id)
        return run

    def _live_run(self, run_id: str) -> Any:
        try:
            run = self._client.get_run(run_id)
        except self._mlflow.MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
            return None
        return run if run.info.lifecycle_stage == "active" else None

    def _new_experiment(self) -> str:
        try:
            return self._client.create_experiment(self._config.experiment)
        except self._mlflow.MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":  # another run was quicker
                raise
            return self._client.get_experiment_by_name(self._config.experiment).experiment_id

    def _send_settings(self, run: Any, settings: dict[str, Any], step: int) -> None:
        """Params are immutable, so a value that has changed since the first job is a tag."""
        entities = self._mlflow.entities
        params = []
        tags = []
        for name, setting in settings.items():
            key = _key(name)
            value = _param(setting)
            if key not in run.data.params:
                params.append(entities.Param(key, value))
            elif value != run.data.tags.get(_CHANGED + key, run.data.params[key]):
                tags.append(entities.RunTag(_CHANGED + key, value))
        self._send_batch(params=params, tags=tags)
        self._send_text(json.dumps(settings, indent=2), f"config/after-step-{step:09d}.json")

    def _send_metrics(self, metrics: dict[str, float], step: int) -> None:
        now = round(time.time() * 1000)
        # A database would keep infinity as 1.8e308, which flattens the chart.
        values = {key: float(x) if math.isfinite(x) else math.nan for key, x in metrics.items()}
        metric = self._mlflow.entities.Metric
        self._send_batch(metrics=[metric(_key(key), x, now, step) for key, x in values.items()])

    def _send_batch(self, **batch: list[Any]) -> None:
        self._sender.send(self._client.log_batch, self._run_id, **batch, synchronous=True)

    def _send_text(self, text: str, file: str) -> None:
        self._sender.send(self._client.log_text, self._run_id, tracking.encodable(text), file)
