"""Arithmetic on tensors that may be spread over several processes."""

import sys
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, distributed


def mesh_of(tensor: Tensor) -> Any:
    # Without importing DTensor, which takes a second and which one process never needs.
    module = sys.modules.get("torch.distributed.tensor")
    return tensor.device_mesh if module and isinstance(tensor, module.DTensor) else None


def local(tensor: Any) -> Tensor:
    """This process's part, in the same memory."""
    return tensor.detach().to_local() if mesh_of(tensor) else tensor


def whole(tensor: Any) -> Tensor:
    """Every process that holds a part must call this."""
    return tensor.detach().full_tensor() if mesh_of(tensor) else tensor


def spread_like(values: Tensor, template: Any) -> Tensor:
    """Shards `values` as `template` is sharded. Every process must have all the values."""
    if not mesh_of(template) or values.shape != template.shape:
        return values
    from torch.distributed.tensor import distribute_tensor

    values = values.to(local(template).device)
    return distribute_tensor(values, template.device_mesh, template.placements, src_data_rank=None)


def norms(parts: Sequence[Tensor], owners: Sequence[Any]) -> Tensor:
    """The norm of each whole tensor, from the local parts, which are spread as `owners` are."""
    lengths = torch.stack(torch._foreach_norm(list(parts)))
    # By the name of a mesh axis: its process group, and the tensors that are sharded along it.
    groups = {}
    sharded: dict[str, list[int]] = {}
    for index, owner in enumerate(owners):
        for axis, placement in enumerate(owner.placements if mesh_of(owner) else ()):
            if not placement.is_replicate():
                name = owner.device_mesh.mesh_dim_names[axis]
                groups[name] = owner.device_mesh.get_group(axis)
                sharded.setdefault(name, []).append(index)
    for name, indices in sorted(sharded.items()):
        squares = lengths[indices].square()
        distributed.all_reduce(squares, group=groups[name])
        lengths[indices] = squares.sqrt()
    return lengths
