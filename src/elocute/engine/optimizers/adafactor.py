"""Adafactor (Shazeer and Stern, 2018), whose state is a row and a column for each matrix.

The update and the state are those of torch's own, which reads two norms of each tensor on the host.
Here tensors of one shape go through each operation together, and nothing is read.
"""

import math
from typing import Any

import torch
from torch import Tensor

from elocute.engine.optimizers.base import (
    OptimizerConfig,
    ParameterGroups,
    batches_of_one_shape,
    count_step,
    gate_of,
)
from elocute.engine.parallel.dtensors import mesh_of
from elocute.runtime.errors import ElocuteError

_DECAY_POWER = -0.8  # the newest gradient's weight in the variance is the step to this power
_LEAST_SIZE = 1e-3  # a tensor of zeros moves as if this were its root mean square


class AdafactorConfig(OptimizerConfig):
    """Its `lr` is relative: a step moves each tensor by about that fraction of its own size."""

    state_size = 0
    skips_on_device = True

    def build(self, groups: ParameterGroups) -> torch.optim.Optimizer:
        if any(mesh_of(group["params"][0]) for group in groups):
            raise ElocuteError(
                "Adafactor needs whole matrices; under FSDP or tensor parallelism, use adamw"
            )
        return Adafactor(groups, {"lr": self.lr})


def _first_state(parameter: Tensor) -> dict[str, Tensor]:
    if parameter.dim() < 2:
        return {"variance": torch.zeros_like(parameter)}
    *leading, rows, columns = parameter.shape
    return {
        "row_var": parameter.new_zeros(*leading, rows, 1),
        "col_var": parameter.new_zeros(*leading, 1, columns),
    }


def _mean_square(values: Tensor, dim: int) -> Tensor:
    return torch.linalg.vector_norm(values, dim=dim, keepdim=True).square_() / values.shape[dim]


class Adafactor(torch.optim.Optimizer):
    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for parameters in batches_of_one_shape(group["params"]):
                self._update(parameters, group)

    def _update(self, parameters: list[Any], group: dict[str, Any]) -> None:
        for p in parameters:
            if not self.state[p]:
                self.state[p] = _first_state(p)
        states = [self.state[p] for p in parameters]
        updates = torch.stack([p.grad for p in parameters])
        one_each = (-1,) + (1,) * parameters[0].dim()
        root_count = math.sqrt(parameters[0].numel())

        gate = gate_of(self, [updates])
        steps = count_step(states, gate, updates.device)
        weight = (gate * steps**_DECAY_POWER).view(one_each)
        updates *= _variances(states, updates, weight).rsqrt_()

        sizes = (torch.stack(torch._foreach_norm(parameters)) / root_count).clamp_min(_LEAST_SIZE)
        update_sizes = updates.reshape(len(updates), -1).norm(dim=1) / root_count
        rates = steps.rsqrt().clamp_max(group["lr"]) * sizes / update_sizes.clamp_min(1)
        updates *= rates.view(one_each)
        if group["weight_decay"]:
            torch._foreach_mul_(parameters, 1 - gate * group["lr"] * group["weight_decay"])
        torch._foreach_sub_(parameters, updates.unbind())


def _variances(states: list[dict[str, Tensor]], gradients: Tensor, weight: Tensor) -> Tensor:
    """Moves the running means by `weight`, and estimates each gradient's mean square from them."""

    def moved(slot: str, towards: Tensor) -> Tensor:
        kept = [state[slot] for state in states]
        means = torch.stack(kept).lerp_(towards, weight)
        torch._foreach_copy_(kept, means.unbind())
        return means

    eps = torch.finfo(gradients.dtype).eps
    if "variance" in states[0]:
        return moved("variance", gradients.square()).clamp_min_(eps**2)
    rows = moved("row_var", _mean_square(gradients, -1))
    columns = moved("col_var", _mean_square(gradients, -2))
    shares = rows / rows.mean(-2, keepdim=True).clamp_min(eps)
    return (shares * columns).clamp_min_(eps**2)
