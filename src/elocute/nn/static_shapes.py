"""Batches for XLA, which compiles a program for each shape: few sizes, and rows for every chip."""

from typing import Any

import torch
from torch import Tensor

from elocute.runtime.devices import upload
from elocute.runtime.errors import import_extra

ROWS_AXIS = "rows"
_LEAST_LENGTH = 8


def needs_static_shapes(device: torch.device) -> bool:
    return device.type == "xla"


def xla_module(name: str = "") -> Any:
    return import_extra(f"torch_xla{name}", "tpu", "parallel.strategy=tpu")


def _chips() -> Any:
    """Their mesh, or None if there is only one."""
    return xla_module(".distributed.spmd").get_global_mesh()


def chip_count(device: torch.device) -> int:
    return int(_chips().size()) if needs_static_shapes(device) and _chips() else 1


def static_size(size: int, least: int = _LEAST_LENGTH) -> int:
    """Up to the next of 1, 2, 3, 4, 6, 8, 12, 16, ..., which adds under a half."""
    size = max(size, least)
    power = 1 << (size - 1).bit_length()
    return power * 3 // 4 if size <= power * 3 // 4 else power


def static_rows(count: int, chips: int, least: int = 1) -> int:
    """Rounds up so that each chip gets the same `static_size` of rows."""
    return chips * static_size(-(-count // chips), least)


def by_rows(tensor: Tensor, device: torch.device) -> Tensor:
    """Moves it to the device. If that is several chips, each gets some of its rows."""
    tensor = upload(tensor, device)
    if chip_count(device) > 1:
        axes = (ROWS_AXIS, *[None] * (tensor.dim() - 1))
        xla_module(".distributed.spmd").mark_sharding(tensor, _chips(), axes)
    return tensor
