"""One contender in a process of its own, measured on request. CPU memory needs Linux."""

import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from benchmarks.loss import shapes
from benchmarks.loss.contenders import CONTENDERS
from benchmarks.memory import peak_gpu_bytes, with_peak_bytes


class Worker:
    def __init__(self, contender: str, shape: str, trained: Path | None) -> None:
        self.prepare = CONTENDERS[contender].prepare
        self.inputs = shapes.build(shape, trained)
        self.on_gpu = self.inputs.enc.is_cuda
        self.prepare(self.inputs.utterance(0, 20, 5))()  # loads libraries and compiled kernels
        self.step = self.prepare(self.inputs)

    def peak_bytes(self) -> int:
        """The most memory that one step takes beyond its inputs, its gradients included."""
        if self.on_gpu:
            peak = peak_gpu_bytes(self.step)
            torch.cuda.empty_cache()
            return peak
        self.results, peak = with_peak_bytes(self.step)
        return peak

    def values(self) -> list[np.ndarray]:
        """The loss and the joiner's gradients, with dropout off."""
        if self.on_gpu:
            self.results = self.prepare(replace(self.inputs, dropout=0.0))()
        values = [x.double().cpu().numpy() for x in self.results if x.dim() < 4]
        self.results = ()
        torch.cuda.empty_cache()
        return values

    def seconds(self) -> float:
        """Per step, over at least a fifth of a second."""
        wait = torch.cuda.synchronize if self.on_gpu else lambda: None
        if self.on_gpu:
            self.step()  # fills the allocator's cache
        wait()
        start, steps = time.perf_counter(), 0
        while time.perf_counter() - start < 0.2:
            self.step()
            wait()
            steps += 1
        elapsed = time.perf_counter() - start
        if self.on_gpu:
            torch.cuda.empty_cache()  # the other contenders need the room
        return elapsed / steps


_worker: Worker


def start(contender: str, shape: str, trained: Path | None) -> None:
    global _worker
    _worker = Worker(contender, shape, trained)


def call(method: str) -> object:
    return getattr(_worker, method)()


def ready() -> None:
    """Returns once the process has imported this module."""
