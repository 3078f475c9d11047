"""When each token is spoken: the path through the frames that some attention heads follow."""

from collections.abc import Collection

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from elocute.nn.packing import attention
from elocute.nn.transformer import Attention
from elocute.speech.heads.autoregressive.decoder import Network

_SMOOTHING_FRAMES = 7


class _Watched:
    """Attends to one utterance's frames, and keeps some heads' weights on the first `heard`."""

    def __init__(self, heads: dict[nn.Module, list[int]], heard: int) -> None:
        self._heads = heads
        self._heard = heard
        self.weights: list[Tensor] = []

    def attend(self, layer: Attention, queries: Tensor, source: Tensor) -> Tensor:
        keys, values = layer.keys_and_values(source)
        if heads := self._heads[layer]:
            scores = torch.einsum("qhd,khd->hqk", queries[:, heads], keys[: self._heard, heads])
            self.weights.append((scores.float() * keys.shape[-1] ** -0.5).softmax(2))
        return attention(queries[None], keys[None], values[None]).squeeze(0)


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
        steps.append((np.maximum.accumulate(frames * (entering == so_far)), diagonal >= best))
        best = so_far + total
    firsts = []
    last = frames[-1]
    for entry, is_diagonal in reversed(steps):
        firsts.append(int(entry[last]))
        last = firsts[-1] - is_diagonal[firsts[-1]]
    return [0, *reversed(firsts)]


def token_frames(
    network: Network,
    heads: Collection[tuple[int, int]],
    prefix: list[int],
    tokens: list[int],
    frames: Tensor,
    heard: int,
) -> tuple[list[int], Tensor]:
    """The first frame of each token and of the end, and the states that predict those.

    `heads` has pairs of a block and a head.
    """
    by_layer = {
        block.get_submodule("cross_attention"): [head for at, head in heads if at == index]
        for index, block in enumerate(network.blocks)
    }
    watched = _Watched(by_layer, heard)
    states = network.on_transcripts([prefix + tokens], frames[None], [len(frames)], watched)
    weights = torch.cat(watched.weights)
    deviation, mean = torch.std_mean(weights, 1, correction=0, keepdim=True)
    margins = (_SMOOTHING_FRAMES // 2,) * 2
    standard = functional.pad((weights - mean) / (deviation + 1e-10), margins, "replicate")
    gains = standard.unfold(2, _SMOOTHING_FRAMES, 1).median(3).values.mean(0)
    return first_frames(gains[len(prefix) - 1 :].cpu().numpy()), states[len(prefix) - 1 :]
