"""Inference takes a batch in parts if the whole would not fit in memory.

The batches themselves stay as they are, since all processes must agree on them.
"""

import math
from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np
import torch

from elocute.runtime.devices import gpu_memory
from elocute.runtime.errors import is_out_of_memory, memory_advice
from elocute.speech.model import SpeechModel

Result = TypeVar("Result")
_USABLE = 0.8  # of the free memory; some is lost between allocations
_USABLE_IF_REPEATABLE = 0.15  # of all the memory, most of which training may hold
_CURE = "lower --beam or --whole-seconds, or use a smaller model"


def _usable_bytes(device: torch.device) -> float:
    memory = gpu_memory(device)
    if memory is None:
        return math.inf
    if torch.are_deterministic_algorithms_enabled():
        # A batch's size changes its rounding, so it must not depend on what else is on the GPU.
        return _USABLE_IF_REPEATABLE * memory.total
    return _USABLE * memory.free


class BatchLimit:
    """Goes by the GPU's free memory at first, and halves whenever memory runs out."""

    def __init__(self, model: SpeechModel) -> None:
        self._model = model
        self._most_frames = _usable_bytes(model.device) / model.bytes_per_frame()

    def map(
        self, work: Callable[[np.ndarray], Result], indices: np.ndarray, longest_seconds: float
    ) -> Iterator[tuple[np.ndarray, Result]]:
        """Each part of one batch's `indices`, with what `work` made of it."""
        samples = torch.tensor([round(longest_seconds * self._model.sample_rate)])
        frames = max(int(self._model.encoded_lengths(samples)), 1)
        while len(indices):
            most = max(int(min(self._most_frames / frames, len(indices))), 1)
            parts = math.ceil(len(indices) / most)
            count = math.ceil(len(indices) / parts)  # so that the last part is not a small rest
            part = indices[:count]
            try:
                with memory_advice(f"decoding {longest_seconds:.0f} s of audio", _CURE):
                    result = work(part)
            except Exception as error:
                if count == 1 or not is_out_of_memory(error):
                    raise
                self._most_frames = frames * math.ceil(count / 2)
                continue  # the error holds the failed attempt's tensors until here
            yield part, result
            indices = indices[count:]


def map_batches(
    model: SpeechModel, seconds: np.ndarray, work: Callable[[np.ndarray], Result]
) -> Iterator[tuple[np.ndarray, Result]]:
    """Groups clips of these lengths. Gives each group's indices, with what `work` made of them."""
    limit = BatchLimit(model)
    for batch in model.inference_batches(seconds):
        yield from limit.map(work, batch, float(seconds[batch].max()))
