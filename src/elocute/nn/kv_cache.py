"""The keys and values that an attention layer keeps from one step of decoding to the next."""

import torch
from torch import Tensor


class Cache:
    """Keeps the first that it is given, as cross-attention needs. Each is [B, T, heads, size]."""

    def __init__(self, keys: Tensor | None = None, values: Tensor | None = None) -> None:
        self.is_complete = keys is not None  # then the layer computes no more
        self.keys = torch.empty(0) if keys is None else keys
        self.values = torch.empty(0) if values is None else values

    def append(self, keys: Tensor, values: Tensor) -> None:
        # Each head's part is made contiguous, since every step reads all of it.
        self.keys = keys.transpose(1, 2).contiguous().transpose(1, 2)
        self.values = values.transpose(1, 2).contiguous().transpose(1, 2)
        self.is_complete = True

    def reorder(self, rows: Tensor) -> None:
        """Keeps these rows, in this order. One may come several times."""
        self.keys = self.keys.transpose(1, 2).index_select(0, rows).transpose(1, 2)
        self.values = self.values.transpose(1, 2).index_select(0, rows).transpose(1, 2)


class KVCache(Cache):
    """For self-attention. Each step writes into a buffer, which doubles if it ever fills."""

    def __init__(self, room: int) -> None:
        """The buffer has `room` for so many tokens after the prompt."""
        super().__init__()
        self._room = room
        self._length = 0
        self._buffer = torch.empty(0, 2, 0, 0, 0)  # [B, keys and values, heads, capacity, size]

    def _filled(self) -> Tensor:
        return self._buffer[:, :, :, : self._length]

    def append(self, keys: Tensor, values: Tensor) -> None:
        rows, count, heads, size = keys.shape
        start = self._length
        if start + count > self._buffer.shape[3]:
            earlier = self._filled()
            capacity = start + count + max(self._room, start)
            self._buffer = keys.new_empty(rows, 2, heads, capacity, size)
            if start:
                self._filled().copy_(earlier)
        self._length += count
        self.keys, self.values = self._filled().transpose(2, 3).unbind(1)
        self.keys[:, start:] = keys
        self.values[:, start:] = values

    def reorder(self, rows: Tensor) -> None:
        """In place, unless there are more rows than before, as after a beam's first step."""
        kept = self._filled().index_select(0, rows)
        if len(rows) > len(self._buffer):
            self._buffer = kept.new_empty(len(rows), *self._buffer.shape[1:])
        self._buffer = self._buffer[: len(rows)]
        self._filled().copy_(kept)
