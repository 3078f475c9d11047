"""Loading ahead in other processes. One that dies is replaced, and its work is done again.

Results come over a socket, since a container's `/dev/shm` is too small for batches of audio.
"""

import collections
import contextlib
import io
import itertools
import multiprocessing
import os
import pickle
import signal
import socket
import threading
import time
import traceback
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from elocute.runtime.devices import tensor_bytes
from elocute.runtime.errors import ElocuteError
from elocute.runtime.machine import usable_cores
from elocute.runtime.messages import log

_APART_BYTES = 2**16  # larger arrays are sent as they lie, and are not copied into the pickle
# Pinned memory is locked, rounded up to a power of two, and never given back. A larger tensor is
# pinned only when it is uploaded.
_MOST_PINNED_BYTES = 2**26
Item = TypeVar("Item")
Result = TypeVar("Result")
_ITEMS_AHEAD = 2  # for each worker
_BYTES_AHEAD = 2**32  # of results, in all
_TRIES = 4
_MOST_PREPARERS = 32
_POLL_SECONDS = 0.2
_TRAINERS_SIGNALS = {signal.SIGINT, signal.SIGTERM, signal.SIGUSR1}


def _pinned(array: np.ndarray) -> Tensor:
    return torch.from_numpy(array).pin_memory()


class _Pickler(pickle.Pickler):
    pins = False

    def reducer_override(self, value: Any) -> Any:
        if not isinstance(value, Tensor):
            return NotImplemented
        pins = self.pins and value.nbytes <= _MOST_PINNED_BYTES
        return _pinned if pins else torch.from_numpy, (value.contiguous().numpy(),)


class Connection:
    """One end of a socket pair. Raises OSError or EOFError once the other end is gone."""

    def __init__(self, end: socket.socket) -> None:
        self.end = end

    def send(self, message: object, pinned: bool = False) -> None:
        """With `pinned`, its smaller tensors arrive in memory that a GPU copies from fastest."""
        parts: list[memoryview] = []

        def is_inline(buffer: pickle.PickleBuffer) -> bool:
            if buffer.raw().nbytes < _APART_BYTES:
                return True
            parts.append(buffer.raw())
            return False

        stream = io.BytesIO()
        pickler = _Pickler(stream, protocol=5, buffer_callback=is_inline)
        pickler.pins = pinned
        pickler.dump(message)
        parts.insert(0, stream.getbuffer())
        self.end.sendall(np.array([len(parts), *map(len, parts)], np.int64).data)
        for part in parts:
            self.end.sendall(part)

    def receive(self) -> Any:
        (count,) = self._read(8).view(np.int64)
        pickled, *buffers = map(self._read, self._read(8 * count).view(np.int64))
        return pickle.loads(pickled.data, buffers=buffers)

    def _read(self, size: int) -> np.ndarray:
        data = np.empty(size, np.uint8)
        done = 0
        while done < size:
            if not (count := self.end.recv_into(data[done:].data, 0, socket.MSG_WAITALL)):
                raise EOFError
            done += count
        return data


def _exit_with(trainer: int) -> None:
    """Exits when the trainer does. The socket stays open, as later workers inherit its end."""
    while os.getppid() == trainer:
        time.sleep(_POLL_SECONDS)
    os._exit(1)


def _serve(work: Callable[[Any], Any], connection: Connection, trainer: int, pins: bool) -> None:
    # Terminals and schedulers signal every process of a job, and the trainer needs time to save.
    for number in _TRAINERS_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _TRAINERS_SIGNALS)
    torch.set_num_threads(1)
    threading.Thread(target=_exit_with, args=(trainer,), daemon=True).start()
    with contextlib.suppress(OSError, EOFError):
        while True:
            item = connection.receive()
            try:
                result = work(item)
            except Exception as error:
                trace = "".join(traceback.format_tb(error.__traceback__))
                error.add_note(f"In a data worker: {trace}")
                result = error
            connection.send(result, pins)


class _Worker:
    """A process, and a thread here that hands it one item after another."""

    def __init__(self, work: Callable[[Any], Any], device: torch.device) -> None:
        self._work = work
        self._device = device
        self._waiting: collections.deque[tuple[Any, Future[Any]]] = collections.deque()
        self._start()

    def _start(self) -> None:
        ours, theirs = socket.socketpair()
        self._connection = Connection(ours)
        pins = self._device.type == "cuda"
        # Any other start method would run the user's script again in each worker.
        self._process = multiprocessing.get_context("fork").Process(
            target=_serve, args=(self._work, Connection(theirs), os.getpid(), pins), daemon=True
        )
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _TRAINERS_SIGNALS)
        try:
            with theirs:
                self._process.start()
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        self._thread = ThreadPoolExecutor(1)
        if pins:  # or pinning would take memory on the first GPU
            self._thread.submit(torch.cuda.set_device, torch.cuda.current_device())

    def _exchange(self, item: Any) -> Any:
        self._connection.send(item)
        return self._connection.receive()

    def submit(self, item: Any) -> None:
        self._waiting.append((item, self._thread.submit(self._exchange, item)))

    def next_result(self) -> Any:
        for tries in itertools.count(1):
            try:
                result = self._waiting[0][1].result()
                break
            except (OSError, EOFError):
                self._replace(may_try_again=tries < _TRIES)
        self._waiting.popleft()
        if isinstance(result, Exception):
            raise result
        return result

    def _replace(self, may_try_again: bool) -> None:
        self.close()
        status = self._process.exitcode
        if not may_try_again:
            raise ElocuteError(
                f"a data worker has died {_TRIES} times on one batch (status {status}), most "
                "likely for want of memory; lower data.workers or the batch's size"
            )
        log.warning("a data worker has died (status %s); another takes its place", status)
        items = [item for item, _ in self._waiting]
        self._waiting.clear()
        self._start()
        for item in items:
            self.submit(item)

    def close(self) -> None:
        self._process.kill()
        with contextlib.suppress(OSError):
            self._connection.end.shutdown(socket.SHUT_RDWR)
        self._thread.shutdown(cancel_futures=True)
        self._connection.end.close()
        self._process.join(timeout=1)  # one that waits for a lost disk may not die


def _default_workers(device: torch.device) -> int:
    """On a CPU the cores are better spent on arithmetic. Metal is not safe after a fork."""
    if device.type in ("cpu", "mps"):
        return 0
    processes = os.environ.get("LOCAL_WORLD_SIZE", "")
    each = usable_cores() // max(int(processes) if processes.isdecimal() else 1, 1)
    return min(8, max(each - 1, 0))


def map_in_workers(
    work: Callable[[Item], Result], items: Iterable[Item], workers: int | None, device: torch.device
) -> Generator[Result, None, None]:
    """`map`, in order. Closing the generator ends the workers."""
    count = _default_workers(device) if workers is None else workers
    if not count:
        yield from map(work, items)
        return
    with contextlib.ExitStack() as stack:
        pool = [
            stack.enter_context(contextlib.closing(_Worker(work, device))) for _ in range(count)
        ]
        turns: collections.deque[_Worker] = collections.deque()
        ahead = count  # until the results' size is known
        results, total_bytes = 0, 0
        for item, worker in zip(items, itertools.cycle(pool)):
            worker.submit(item)
            turns.append(worker)
            while len(turns) > ahead:
                result = turns.popleft().next_result()
                results += 1
                total_bytes += tensor_bytes(result)
                affordable = _BYTES_AHEAD * results // max(total_bytes, 1)
                ahead = min(max(affordable, 1), _ITEMS_AHEAD * count)
                yield result
        for worker in turns:
            yield worker.next_result()


def map_on_all_cores(
    work: Callable[[Item], Result], items: Iterable[Item], least_workers: int = 0
) -> Generator[Result, None, None]:
    """For work before training. A single item is done here."""
    items = iter(items)
    most = max(min(usable_cores(), _MOST_PREPARERS), least_workers)
    first = list(itertools.islice(items, most))
    # A daemon, as in a user's pool, may start no processes.
    count = 0 if len(first) < 2 or multiprocessing.current_process().daemon else len(first)
    yield from map_in_workers(work, itertools.chain(first, items), count, torch.device("cpu"))
