"""Objects sent between forked processes, over a socket and without shared memory.

A container's `/dev/shm` is too small for batches of audio.
"""

import io
import pickle
import socket
from typing import Any

import numpy as np
import torch
from torch import Tensor

_APART_BYTES = 2**16  # larger arrays are sent as they lie, and are not copied into the pickle
# Pinned memory is locked, rounded up to a power of two, and never given back. A larger tensor is
# pinned only when it is uploaded.
_MOST_PINNED_BYTES = 2**26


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
