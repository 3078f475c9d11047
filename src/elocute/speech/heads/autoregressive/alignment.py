"""When each token is spoken, by the weights of a decoder's attention to the frames."""

from collections.abc import Collection

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from elocute.nn.transformer import Attends

_SMOOTHING_FRAMES = 7


class AttentionRecorder:
    """Attends as a packed `layout` does, block by block, and keeps some heads' queries and keys."""

    def __init__(self, layout: Attends, heads: Collection[tuple[int, int]]) -> None:
        """`heads` has pairs of a block and a head."""
        self._layout = layout
        self._heads = heads
        self._block = 0
        self.queries: list[Tensor] = []  # each is one head's, [tokens, size]
        self.keys: list[Tensor] = []

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        for head in (head for block, head in self._heads if block == self._block):
            self.queries.append(queries[:, head].clone())
            self.keys.append(keys[:, head].clone())
        self._block += 1
        return self._layout.attend(queries, keys, values)


def standardized(weights: Tensor) -> Tensor:
    """Attention's weights [heads, tokens, frames], so that they say which token a frame is for."""
    deviation, mean = torch.std_mean(weights, 1, correction=0, keepdim=True)
    return (weights - mean) / (deviation + 1e-10)


def alignment_gains(queries: Tensor, keys: Tensor) -> np.ndarray:
    """One utterance's, each [heads, count, size] -> [tokens, frames].

    The attention's weights are standardised, median-filtered and averaged over the heads.
    """
    weights = ((queries @ keys.mT).float() * keys.shape[2] ** -0.5).softmax(2)
    margins = (_SMOOTHING_FRAMES // 2,) * 2
    standard = functional.pad(standardized(weights), margins, "replicate")
    return _median(standard.unfold(2, _SMOOTHING_FRAMES, 1)).mean(0).cpu().numpy()


def _median(windows: Tensor) -> Tensor:
    """Over the last axis, of an odd few. Sorting whole tensors is far quicker than torch's."""
    rest = list(windows.unbind(-1))
    for _ in range(len(rest) // 2 + 1):
        largest = rest.pop()
        for index, x in enumerate(rest):
            rest[index], largest = x.minimum(largest), x.maximum(largest)
    return largest


def first_frames(gains: np.ndarray) -> list[int]:
    """Where the best path through [tokens, frames] enters each row, by dynamic time warping."""
    totals = gains.cumsum(1, dtype=np.float64)
    frames = np.arange(gains.shape[1])
    best = totals[0]
    steps = []
    for row, total in zip(gains[1:], totals[1:], strict=True):
        diagonal = np.append(-np.inf, best[:-1])
        entering = np.maximum(best, diagonal) - (total - row)
        so_far = np.maximum.accumulate(entering)
        entries = np.maximum.accumulate(np.where(entering == so_far, frames, 0))
        steps.append((entries, diagonal >= best))
        best = so_far + total
    firsts = []
    last = frames[-1]
    for entry, is_diagonal in reversed(steps):
        firsts.append(int(entry[last]))
        last = firsts[-1] - 1 if is_diagonal[firsts[-1]] else firsts[-1]
    return [0, *reversed(firsts)]
