"""Undoing what a forward pass does to a model's buffers, such as BatchNorm's statistics."""

import contextlib
from collections.abc import Iterator

from torch import Tensor, nn


class Buffers:
    def __init__(self, model: nn.Module) -> None:
        self._slots = [
            (module, name)
            for module in model.modules()
            for name, _ in module.named_buffers(recurse=False)
        ]
        self._snapshot: list[tuple[Tensor, Tensor]] = []  # each buffer, and a copy of it

    def snapshot(self) -> None:
        buffers = (getattr(module, name) for module, name in self._slots)
        self._snapshot = [(buffer, buffer.detach().clone()) for buffer in buffers]

    def restore(self) -> None:
        for (module, name), (buffer, copy) in zip(self._slots, self._snapshot, strict=True):
            buffer.detach().copy_(copy)
            setattr(module, name, buffer)  # a module may have put a new tensor in its place

    def restore_unless(self, is_good: Tensor) -> None:
        """Without waiting for the device that `is_good` is on."""
        for (module, name), (_, copy) in zip(self._slots, self._snapshot, strict=True):
            buffer = getattr(module, name).detach()
            if buffer.device == is_good.device and buffer.shape == copy.shape:
                buffer.copy_(buffer.where(is_good, copy))

    @contextlib.contextmanager
    def unchanged(self) -> Iterator[None]:
        self.snapshot()
        yield
        self.restore()
