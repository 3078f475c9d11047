"""All of a machine's XLA chips as one device, over which the compiler spreads each batch."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from elocute.nn.static_shapes import ROWS_AXIS, xla_module
from elocute.runtime.errors import ElocuteError
from elocute.runtime.messages import log


def chip_order(chips: Sequence[Mapping[str, Any]], mode: str) -> list[int]:
    """`chips` are the runtime's attributes of each core. `mesh` goes row by row.

    `ring` goes up the first column, and winds back down through the others, so that the last chip
    is beside the first if the rows are even in number.
    """

    def in_mesh(index: int) -> tuple[int, ...]:
        x, y, z = chips[index]["coords"]
        return z, y, x, chips[index].get("core_on_chip", 0)

    def in_ring(index: int) -> tuple[int, ...]:
        z, y, x, core = in_mesh(index)
        return (z, 0, y, 0, core) if x == 0 else (z, 1, -y, x if y % 2 else -x, core)

    order = list(range(len(chips)))
    if mode == "auto":
        return order
    if not all("coords" in chip for chip in chips):
        log.warning("parallel.tpu_device_order_mode has no effect: these devices have no places")
        return order
    return sorted(order, key=in_ring if mode == "ring" else in_mesh)


def all_chips(order_mode: str) -> torch.device:
    runtime = xla_module(".runtime")
    count = runtime.global_runtime_device_count()
    if runtime.process_count() > 1:
        raise ElocuteError(
            "this TPU spans several machines, and elocute drives one machine's chips"
        )
    if count > 1:
        if not runtime.is_spmd():
            runtime.use_spmd()
        spmd = xla_module(".distributed.spmd")
        order = chip_order(runtime.global_runtime_device_attributes(), order_mode)
        spmd.set_global_mesh(spmd.Mesh(order, (count,), (ROWS_AXIS,)))
    return xla_module().device()
