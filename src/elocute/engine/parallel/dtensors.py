"""Arithmetic on tensors that may be spread over several processes."""

import sys
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, distributed

from elocute.runtime.devices import upload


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


def shard_like(values: Tensor, template: Any) -> Tensor:
    """A copy of `values`, sharded as `template` is. Only this process's slice of them is read."""
    mesh = mesh_of(template)
    if not mesh or values.shape != template.shape:
        return values.clone()
    from torch.distributed.tensor import DTensor

    part = values
    # Tensor parallelism cuts first, and FSDP then cuts its slices.
    for axis, placement in reversed(list(enumerate(template.placements))):
        if not placement.is_replicate():
            size = -(-part.shape[placement.dim] // mesh.size(axis))
            start = size * mesh.get_local_rank(axis)
            part = part[(slice(None),) * placement.dim + (slice(start, start + size),)]
    part = part.to(local(template).device, copy=True, memory_format=torch.contiguous_format)
    return DTensor.from_local(
        part, mesh, template.placements, shape=template.shape, stride=template.stride()
    )


def norms(parts: Sequence[Tensor], owners: Sequence[Any]) -> Tensor:
    """The norm of each whole tensor, from the local parts, which are spread as `owners` are."""
    lengths = torch.stack(torch._foreach_norm(list(parts)))
    # By the name of a mesh axis: its process group, and the tensors that are sharded along it.
    groups = {}
    sharded: dict[str, list[int]] = {}
    for index, owner in enumerate(owners):
        if not mesh_of(owner):
            continue
        for axis, placement in enumerate(owner.placements):
            if not placement.is_replicate():
                name = owner.device_mesh.mesh_dim_names[axis]
                groups[name] = owner.device_mesh.get_group(axis)
                sharded.setdefault(name, []).append(index)
    for name, indices in sorted(sharded.items()):
        rows = upload(torch.tensor(indices), lengths.device)
        squares = lengths[rows].square()
        distributed.all_reduce(squares, group=groups[name])
        lengths[rows] = squares.sqrt()
    return lengths
