"""The keys and values that an attention layer keeps from one step of decoding to the next."""

import torch
from torch import Tensor
from torch.nn import functional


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
    """For self-attention. Its buffer has a slot for each token, and is written in place."""

    def __init__(self) -> None:
        super().__init__()
        self._buffer = torch.empty(0)  # [keys and values, B, heads, slots, size]

    def point_at(self, slots: Tensor, visible: int) -> None:
        """The next keys and values go into `slots`, and attention gets the first `visible`."""
        self._slots = slots
        self._visible = visible

    def append(self, keys: Tensor, values: Tensor) -> None:
        new = torch.stack([keys.transpose(1, 2), values.transpose(1, 2)])
        self._buffer = self._buffer.index_copy_(3, self._slots, new) if len(self._buffer) else new
        self.keys, self.values = self._buffer[:, :, :, : self._visible].transpose(2, 3)

    def add_slots(self, count: int) -> None:
        """They hold zeros, since no mask would hide a NaN."""
        self._move_to(functional.pad(self._buffer, (0, 0, 0, count)))

    def reorder(self, rows: Tensor) -> None:
        self._move_to(self._buffer.index_select(1, rows))

    def _move_to(self, buffer: Tensor) -> None:
        self._buffer = buffer
        self.keys, self.values = buffer.transpose(2, 3)  # or they would keep the old one alive
