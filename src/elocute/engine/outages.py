"""Waiting for data that has gone away. No step is taken without it."""

import time
from collections.abc import Callable, Generator
from typing import Any, TypeVar

from elocute.engine.parallel.mesh import Mesh
from elocute.engine.signals import Signals
from elocute.runtime.errors import DataUnavailable
from elocute.runtime.messages import log

Result = TypeVar("Result")
_RETRY_SECONDS = 1.0


class Outages:
    def __init__(self, seconds: float, mesh: Mesh, signals: Signals) -> None:
        self._seconds = seconds
        self._mesh = mesh
        self._signals = signals

    def retry(self, read: Callable[[], Result]) -> Result:
        """Tries until `read` has worked on every process. If one gives up, all raise."""
        results: list[Result] = []
        deadline = None
        while True:
            failure = None
            try:
                results = results or [read()]
            except DataUnavailable as error:
                failure = error
            if not self._on_any_rank(failure is not None):
                return results[0]
            first = next(filter(None, self._mesh.world.gather(failure)))
            is_new = deadline is None
            deadline = deadline or time.monotonic() + self._seconds
            if self._on_any_rank(bool(self._signals.received) or time.monotonic() >= deadline):
                raise first
            if is_new and self._mesh.is_rank_zero:
                log.warning("%s. The run waits up to %g s for it.", first, self._seconds)
            time.sleep(_RETRY_SECONDS)

    def _on_any_rank(self, holds: bool) -> bool:
        return bool(self._mesh.sum_over_ranks([holds])[0])

    def batches(
        self, starting_at: Callable[[int], Generator[Any, None, None]], step: int
    ) -> Generator[Any, None, None]:
        """A batch depends only on its step, so after a failure the stream is opened again there."""
        stream = starting_at(step)

        def read() -> Any:
            nonlocal stream
            try:
                with self._signals.loading():
                    return next(stream)
            except DataUnavailable:
                stream.close()
                stream = starting_at(step)
                raise

        try:
            while True:
                yield self.retry(read)
                step += 1
        finally:
            stream.close()
