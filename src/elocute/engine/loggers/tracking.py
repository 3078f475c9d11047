"""What the experiment trackers share: names, the run's id, and sending without waiting."""

import functools
import json
import queue
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel

from elocute.io.json_files import read_json_object, validate_stored
from elocute.io.writing import write_atomically
from elocute.runtime.credentials import each_string, redact
from elocute.runtime.errors import ElocuteError, gist
from elocute.runtime.messages import log
from elocute.store.metrics_log import Record

FORMAT_VERSION = 1
PATIENCE_SECONDS = 30.0
MOST_SAMPLES = 10
_MAX_BACKLOG = 100_000

T = TypeVar("T")


class _Versioned(BaseModel):
    version: int


class _TrackedRun(BaseModel):
    id: str


def read_run_id(path: Path) -> str | None:
    if not path.exists():
        return None
    stored = read_json_object(path)
    if validate_stored(stored, _Versioned, path).version > FORMAT_VERSION:
        raise ElocuteError(f"{path} was written by a newer elocute; upgrade to read it")
    return validate_stored(stored, _TrackedRun, path).id


def write_run_id(path: Path, run_id: str) -> None:
    write_atomically(path, json.dumps({"version": FORMAT_VERSION, "id": run_id}) + "\n")


def training_metrics(record: Record) -> dict[str, float]:
    return {f"train/{key}": x for key, x in record.items() if key != "step" and x is not None}


def validation_metrics(record: Record) -> dict[str, float]:
    scores = {key: x for key, x in record.items() if key.startswith("valid_") and x is not None}
    return {f"valid/{key.removeprefix('valid_')}": x for key, x in scores.items()}


def encodable(text: str) -> str:
    """A file's name need not be UTF-8."""
    return text.encode(errors="backslashreplace").decode()


def shareable(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings as plain JSON values, fit for others to see."""
    return each_string(redact, json.loads(json.dumps(dict(settings), default=str)))


def reason(error: BaseException) -> str:
    return gist(Exception(redact(str(error)) or type(error).__name__)).rstrip(".")


def call_with_timeout(call: Callable[[], T]) -> T:
    """Gives up on a server long before its client would."""
    future: Future[T] = Future()

    def work() -> None:
        try:
            future.set_result(call())
        except Exception as error:
            future.set_exception(error)

    thread = threading.Thread(target=work, daemon=True)  # an executor's would hold up the exit
    thread.start()
    thread.join(PATIENCE_SECONDS)
    if not future.done():
        raise TimeoutError(f"no answer in {PATIENCE_SECONDS:g} seconds")
    return future.result()


class Sender:
    """Makes a tracker's calls in order, on a thread, so that training never waits or fails."""

    def __init__(self, tracker: str) -> None:
        self._tracker = tracker
        self._calls: queue.SimpleQueue[Callable[[], object] | None] = queue.SimpleQueue()
        self._delivered = 0
        self._has_warned = False
        self._is_abandoned = False
        self._thread = threading.Thread(target=self._work, name=tracker, daemon=True)
        self._thread.start()

    def send(self, function: Callable[..., object], *arguments: Any, **named: Any) -> None:
        if self._calls.qsize() < _MAX_BACKLOG:
            self._calls.put(functools.partial(function, *arguments, **named))
        else:
            self._warn("it has fallen far behind")

    def close(self, *last_calls: Callable[[], object]) -> None:
        """Waits for the backlog for as long as some of it gets through."""
        for call in (*last_calls, None):
            self._calls.put(call)
        try:
            while self._thread.is_alive():
                before = self._delivered
                self._thread.join(PATIENCE_SECONDS)
                if self._thread.is_alive() and self._delivered == before:
                    self._warn(f"no answer in {PATIENCE_SECONDS:g} seconds")
                    return
        finally:
            self._is_abandoned = True

    def _work(self) -> None:
        for call in iter(self._calls.get, None):
            if self._is_abandoned:
                return
            try:
                call()
                self._delivered += 1
            except Exception as error:  # the next call is still made: the server may come back
                self._warn(reason(error))

    def _warn(self, why: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            log.warning(
                "%s is missing some figures (%s); metrics.jsonl has them all", self._tracker, why
            )
