"""Sinusoidal and rotary positions."""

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


class Rotary(NamedTuple):
    """Rotary positions (Su et al., 2021), for pairs of values that lie half a head apart."""

    cosines: Tensor
    signed_sines: Tensor

    @staticmethod
    def of(positions: Tensor, head_width: int) -> "Rotary":
        """`positions` must broadcast against all but the last axis of what is rotated."""
        angles = _angles(positions, head_width)
        cosines, sines = angles.cos(), angles.sin()
        return Rotary(torch.cat([cosines, cosines], -1), torch.cat([-sines, sines], -1))

    def rotate(self, x: Tensor) -> Tensor:
        swapped = x.roll(x.shape[-1] // 2, x.dim() - 1)
        return torch.addcmul(x * self.cosines, swapped, self.signed_sines)
