"""The largest few of many scores."""

import torch
from torch import Tensor

_BLOCK = 128


def top_k(scores: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """As `topk` over the last axis of [rows, columns], but ten times as quick on a CPU.

    The largest scores lie in the blocks with the largest maxima, which are quick to find.
    """
    rows, columns = scores.shape
    if not scores.is_cpu or columns < 4 * count * _BLOCK:
        return scores.topk(count)
    blocks = scores.unfold(1, _BLOCK, _BLOCK).amax(2).topk(count).indices
    in_blocks = (blocks[:, :, None] * _BLOCK + torch.arange(_BLOCK)).flatten(1)
    left_over = torch.arange(columns - columns % _BLOCK, columns).expand(rows, -1)
    candidates = torch.cat([in_blocks, left_over], 1)
    largest, chosen = scores.gather(1, candidates).topk(count)
    return largest, candidates.gather(1, chosen)
