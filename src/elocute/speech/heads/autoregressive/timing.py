"""When each token is spoken: the path through the frames that some attention heads follow."""

from collections.abc import Collection

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from elocute.nn.attention import attention

_SMOOTHING_FRAMES = 7


class AttentionRecorder:
    """Attends to one utterance's frames, block by block, and keeps some heads' weights."""

    def __init__(self, heads: Collection[tuple[int, int]], heard: int) -> None:
        """`heads` has pairs of a block and a head. Only the first `heard` frames count."""
        self._heads = heads
        self._heard = heard
        self._block = 0
        self._weights: list[Tensor] = []

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        if heads := [head for block, head in self._heads if block == self._block]:
            scores = torch.einsum("qhd,khd->hqk", queries[:, heads], keys[: self._heard, heads])
            self._weights.append((scores.float() * keys.shape[-1] ** -0.5).softmax(2))
        self._block += 1
        return attention(queries[None], keys[None], values[None]).squeeze(0)

    def gains(self) -> np.ndarray:
        """[tokens, frames]: the weights standardised, median-filtered and averaged over heads."""
        weights = torch.cat(self._weights)
        deviation, mean = torch.std_mean(weights, 1, correction=0, keepdim=True)
        margins = (_SMOOTHING_FRAMES // 2,) * 2
        standard = functional.pad((weights - mean) / (deviation + 1e-10), margins, "replicate")
        return standard.unfold(2, _SMOOTHING_FRAMES, 1).median(3).values.mean(0).cpu().numpy()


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
