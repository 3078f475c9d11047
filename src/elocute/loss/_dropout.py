"""The joiner's dropout mask, as a pure function of (seed, t, u, unit).

The backward pass rebuilds activations, so the mask must be computable again, on any backend. A node
gets two well-mixed 32-bit keys and a unit gets one; the unit survives when
`(scale * unit_key + shift) mod 2**32` reaches the threshold. That is multiply-add hashing: uniform,
independent between nodes, and one multiplication per element. The numba and Triton kernels repeat
this arithmetic, and the tests hold the three together.
"""

import functools

import torch
from torch import Tensor

WORD = 0xFFFFFFFF
MIX_FIRST = 0x7FEB352D
MIX_SECOND = 0x046CA68B
GOLDEN = 0x1E3779B9


def draw_seeds(count: int, dropout: float, device: torch.device) -> Tensor:
    """One seed per utterance, from torch's generator, which is left alone if dropout is off."""
    if dropout == 0:
        return torch.zeros(count, dtype=torch.int64, device=device)
    return torch.randint(2**31, (count,), device=device)


def threshold(dropout: float) -> int:
    return min(round(dropout * 2**32), WORD)


def _mix(word: Tensor) -> Tensor:
    word = word & WORD
    word = ((word ^ (word >> 16)) * MIX_FIRST) & WORD
    word = ((word ^ (word >> 15)) * MIX_SECOND) & WORD
    return word ^ (word >> 16)


@functools.lru_cache(maxsize=16)
def unit_keys(width: int, device: torch.device) -> Tensor:
    """int32 [width]. Keys have 31 bits, so that their products fit in an int64."""
    return (_mix(torch.arange(1, width + 1) * GOLDEN) >> 1).to(device, torch.int32)


def keep_mask(seeds: Tensor, t: Tensor, u: Tensor, width: int, dropout: float) -> Tensor:
    """bool [nodes, width], given each node's seed, frame and row."""
    shift = _mix(_mix(_mix(seeds) + t) + u)
    scale = _mix(shift + GOLDEN) | 1
    draws = (scale[:, None] * unit_keys(width, seeds.device) + shift[:, None]) & WORD
    return draws >= threshold(dropout)
