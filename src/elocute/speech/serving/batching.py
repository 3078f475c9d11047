"""One thread runs the model, on batches that it fills from all the requests that wait.

A request's own thread reads and cuts its audio, with the code that `transcribe` uses. Only its
decoder differs: that hands the clips to the batcher, and waits.
"""

import dataclasses
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError, Future
from typing import NamedTuple

import numpy as np

from elocute.runtime.machine import return_freed_memory
from elocute.speech.batch_limit import map_batches
from elocute.speech.decode.clips import ClipDecoder
from elocute.speech.decode.segmenting import Clip
from elocute.speech.decode.sharing import Decoded, decode_together
from elocute.speech.decode.transcript import Transcript
from elocute.speech.model import SpeechModel
from elocute.speech.serving.errors import Abandoned

# Clients that were just answered often ask again at once, so the next batch waits for them.
_WAIT_SHARE = 0.25  # of the time that the last batch took
_LONGEST_WAIT_SECONDS = 0.1
_SECONDS_BETWEEN_TIDYING = 10


class _Job(NamedTuple):
    decoder: ClipDecoder
    clip: Clip
    result: Future[Decoded]


class Batcher:
    def __init__(self, model: SpeechModel, on_batch: Callable[[int, float], None]) -> None:
        """`on_batch` is told each batch's count of clips, and the seconds that it took."""
        self._model = model
        self._on_batch = on_batch
        self._waiting: deque[deque[_Job]] = deque()  # a queue for each request
        self._changed = threading.Condition()
        self._is_closed = False
        self._thread = threading.Thread(target=self._run, name="batcher", daemon=True)
        self._thread.start()

    def submit(self, decoder: ClipDecoder, clips: Sequence[Clip]) -> list[Future[Decoded]]:
        jobs = [_Job(decoder, clip, Future()) for clip in clips]
        with self._changed:
            self._waiting.append(deque(jobs))
            self._changed.notify()
        return [job.result for job in jobs]

    def close(self) -> None:
        """Returns when all that was submitted is done."""
        with self._changed:
            self._is_closed = True
            self._changed.notify()
        self._thread.join()

    def _run(self) -> None:
        expected, patience, tidied = 0, 0.0, time.monotonic()
        while self._wait(expected, patience):
            began = time.monotonic()
            expected = self._run_batch()
            patience = min(_WAIT_SHARE * (time.monotonic() - began), _LONGEST_WAIT_SECONDS)
            if began - tidied > _SECONDS_BETWEEN_TIDYING:
                return_freed_memory()
                tidied = began

    def _wait(self, expected: int, patience: float) -> bool:
        """For that many requests, and after `patience` for any. False if none will come."""

        def has_enough() -> bool:
            jobs = [job for of_request in self._waiting for job in of_request]
            return len(self._waiting) >= expected or not self._is_one_batch(jobs)

        with self._changed:
            self._changed.wait_for(has_enough, patience)
            self._changed.wait_for(lambda: self._waiting or self._is_closed)
            return bool(self._waiting)

    def _is_one_batch(self, jobs: Sequence[_Job]) -> bool:
        seconds = np.array([job.clip.seconds for job in jobs])
        return len(jobs) <= 1 or len(self._model.inference_batches(seconds)) == 1

    def _take_batch(self) -> list[_Job]:
        """A clip from each request in turn, so that a long file does not hold up short ones."""
        batch: list[_Job] = []
        with self._changed:
            while self._waiting and self._is_one_batch([*batch, self._waiting[0][0]]):
                of_request = self._waiting.popleft()
                job = of_request.popleft()
                if of_request:
                    self._waiting.append(of_request)
                if job.result.set_running_or_notify_cancel():
                    batch.append(job)
        return batch

    def _run_batch(self) -> int:
        """Gives the count of the requests that were in it, or that wait."""
        if not (batch := self._take_batch()):
            return 0
        began = time.monotonic()
        outcomes = self._outcomes(batch)
        self._on_batch(len(batch), time.monotonic() - began)
        with self._changed:
            firsts = [of_request[0] for of_request in self._waiting]
        for job, outcome in zip(batch, outcomes, strict=True):
            if isinstance(outcome, Exception):
                job.result.set_exception(outcome)
            else:
                job.result.set_result(outcome)
        return len({id(job.decoder) for job in batch + firsts})

    def _outcomes(self, batch: Sequence[_Job]) -> list[Decoded | Exception]:
        """A batch that fails is decoded again clip by clip, so that one request fails alone."""

        def decode(rows: np.ndarray) -> list[Decoded]:
            return decode_together([batch[x].decoder for x in rows], [batch[x].clip for x in rows])

        seconds = np.array([job.clip.seconds for job in batch])
        by_row: dict[int, Decoded] = {}
        try:
            for rows, decoded in map_batches(self._model, seconds, decode):
                by_row.update(zip(rows, decoded, strict=True))
            return [by_row[row] for row in range(len(batch))]
        except Exception as error:
            if len(batch) == 1:
                return [error]
        return [self._outcomes([job])[0] for job in batch]


class Ticket:
    """One request's place at the batcher."""

    def __init__(self, batcher: Batcher) -> None:
        self._batcher = batcher
        self._results: list[Future[Decoded]] = []
        self._is_abandoned = False
        self._no_speech: dict[float, float] = {}  # by the clip's start

    def abandon(self) -> None:
        """Withdraws the clips that wait. The request's thread soon raises `Abandoned`."""
        self._is_abandoned = True
        for result in self._results:
            result.cancel()

    def check(self) -> None:
        if self._is_abandoned:
            raise Abandoned

    def decode(self, decoder: ClipDecoder, clips: Sequence[Clip]) -> list[Transcript]:
        self.check()
        self._results = self._batcher.submit(decoder, clips)
        try:
            decoded = [result.result() for result in self._results]
        except CancelledError:
            raise Abandoned from None
        for clip, (_, no_speech) in zip(clips, decoded, strict=True):
            self._no_speech[clip.start] = no_speech
        return [transcript for transcript, _ in decoded]

    def no_speech_at(self, seconds: float) -> float:
        """The head's probability that nobody speaks, for the clip that this moment is in."""
        earlier = (start for start in self._no_speech if start <= seconds)
        return self._no_speech[max(earlier, default=min(self._no_speech))]

    def batched(self, decoder: ClipDecoder) -> ClipDecoder:
        fields = {x.name: getattr(decoder, x.name) for x in dataclasses.fields(decoder)}
        return _BatchedDecoder(**fields, ticket=self)


@dataclasses.dataclass(frozen=True)
class _BatchedDecoder(ClipDecoder):
    ticket: Ticket | None = None

    def from_prepared(self, clips: Sequence[Clip]) -> list[Transcript]:
        if not (self.ticket and clips):
            return super().from_prepared(clips)
        # The guards may decode a clip again, and the batcher's thread cannot wait for itself.
        return self.ticket.decode(dataclasses.replace(self, ticket=None), clips)
