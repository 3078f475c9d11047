"""Sinusoidal and rotary positions."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

_BASE = 10_000


def _angles(positions: Tensor, width: int, reaches_base: bool = False) -> Tensor:
    """[..., width / 2]. The slowest rate is 1 / base if it `reaches_base`, or one step faster."""
    span = max(width - 2, 1) if reaches_base else width
    rates = _BASE ** -(torch.arange(0, width, 2, device=positions.device) / span)
    return positions[..., None] * rates


def sinusoids(
    positions: Tensor, width: int, *, interleaved: bool = False, reaches_base: bool = False
) -> Tensor:
    """[T] -> [T, width]: the sines and then the cosines, or the two in turn."""
    angles = _angles(positions, width, reaches_base)
    return torch.stack([angles.sin(), angles.cos()], 2 if interleaved else 1).flatten(1)


def rotary_rates(head_width: int, base: float, scaling: Sequence[float] | None = None) -> Tensor:
    """Each pair's angle for one position.

    `scaling` is Llama 3's: a factor, two counts of turns, and the positions that they are counted
    over. A pair that turns less than the first count is slowed by the factor, and one that turns
    more than the second is left alone.
    """
    rates = 1 / base ** (torch.arange(0, head_width, 2) / head_width)
    if not scaling:
        return rates
    factor, few_turns, many_turns, positions = scaling
    turns = positions * rates / (2 * math.pi)
    kept = ((turns - few_turns) / (many_turns - few_turns)).clamp(0, 1)
    return torch.lerp(rates / factor, rates, kept)


class Rotary(NamedTuple):
    """Rotary positions (Su et al., 2021), for pairs of values that lie half a head apart."""

    cosines: Tensor
    signed_sines: Tensor

    @staticmethod
    def of(positions: Tensor, head_width: int) -> "Rotary":
        """`positions` must broadcast against all but the last axis of what is rotated."""
        return Rotary.by(_angles(positions, head_width))

    @staticmethod
    def by(angles: Tensor) -> "Rotary":
        cosines, sines = angles.cos(), angles.sin()
        return Rotary(torch.cat([cosines, cosines], -1), torch.cat([-sines, sines], -1))

    def rotate(self, x: Tensor) -> Tensor:
        swapped = x.roll(x.shape[-1] // 2, x.dim() - 1)
        return torch.addcmul(x * self.cosines, swapped, self.signed_sines)
