"""Small things that models of every kind use."""

import hashlib
import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

_LEVELS = 2**16


def has_quick_dropout(x: Tensor) -> bool:
    return x.is_cpu and not torch.compiler.is_compiling()


class DropoutDraws(NamedTuple):
    """For a CPU, where torch draws a random number for each value, one by one.

    Cuts each 64 random bits into four draws. The rate is rounded to a multiple of 1 / 65,536.
    """

    values: Tensor  # int16
    least: int  # that keeps a value
    scale: float  # of what is kept

    @staticmethod
    def of(shape: Sequence[int], rate: float) -> "DropoutDraws":
        count = math.prod(shape)
        dropped = min(round(rate * _LEVELS), _LEVELS - 1)
        bits = torch.empty(-(-count // 4), dtype=torch.int64).random_(-(2**63), None)
        values = bits.view(torch.int16)[:count].view(tuple(shape))
        return DropoutDraws(values, dropped - _LEVELS // 2, _LEVELS / (_LEVELS - dropped))


def quick_dropout(x: Tensor, rate: float) -> Tensor:
    draws = DropoutDraws.of(x.shape, rate)
    return x * (draws.values >= draws.least).to(x.dtype).mul_(draws.scale)


class Dropout(nn.Dropout):
    """Quick on a CPU."""

    def forward(self, input: Tensor) -> Tensor:
        if self.training and self.p and has_quick_dropout(input):
            return quick_dropout(input, self.p)
        return super().forward(input)


def glu(x: Tensor) -> Tensor:
    """XLA has no gradient for torch's own, and would stop for the host to compute it."""
    if x.device.type != "xla":
        return nn.functional.glu(x)
    values, gates = x.chunk(2, -1)
    return values * gates.sigmoid()


def dropout_rate(model_rate: float, part_rate: float | None) -> float:
    """A part's own rate, if it has one. A model's rate of 0 turns off every dropout."""
    return model_rate if part_rate is None or not model_rate else part_rate


def is_traced() -> bool:
    """Whether an export is recording this call, and so cannot follow what depends on values."""
    return torch.compiler.is_exporting() or torch.jit.is_tracing()


def is_compiled(block: nn.Module) -> bool:
    """Whether `train.compile` has replaced its `forward`."""
    return hasattr(block.forward, "get_compiler_config")


def can_read(lengths: Tensor) -> bool:
    """Whether shapes may follow them, with no wait for a device and no trace to mislead."""
    return lengths.is_cpu and not (is_traced() or torch.compiler.is_compiling())


def length_mask(lengths: Tensor, size: int) -> Tensor:
    """bool [B, size]: true within each row's length."""
    return torch.arange(size, device=lengths.device) < lengths[:, None]


def masked_mean(x: Tensor, mask: Tensor) -> Tensor:
    """[B, T, width] -> [B, width], over the positions where `mask` [B, T] is true."""
    weights = mask.to(x.dtype)[:, :, None]
    return (x * weights).sum(1) / weights.sum(1).clamp_min(1)


def weights_digest(*modules: nn.Module) -> str:
    """A name for some weights, under which what they give can be kept."""
    digest = hashlib.sha256()
    for module in modules:
        for tensor in module.state_dict().values():
            digest.update(tensor.cpu().reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
