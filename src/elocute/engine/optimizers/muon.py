"""Muon (Jordan et al., 2024), scaled to AdamW's step size as Liu et al. (2025) do.

torch's own takes one matrix at a time, in bfloat16, and leaves the other parameters to a second
optimizer. Here matrices of one shape go through each product together.
"""

import math
import re
from typing import Annotated, Any

import torch
from torch import Tensor

from elocute.config.marks import OPTIMIZER_STATE
from elocute.config.section import Fraction, Regex
from elocute.engine.optimizers.base import (
    MomentsConfig,
    ParameterGroups,
    batches_of_one_shape,
    can_fuse,
    gate_of,
)
from elocute.engine.parallel.dtensors import local, mesh_of, shard_like, whole
from elocute.runtime.devices import has_bfloat16
from elocute.runtime.errors import ElocuteError
from elocute.runtime.messages import log

_FLAG = "is_orthogonalised"
_IN_BLOCKS = r"(blocks|layers)\.\d"
_QUINTIC = 3.4445, -4.7750, 2.0315
_ITERATIONS = 5
_ADAMS_STEP_SIZE = 0.2  # the root mean square of its updates, at a rate of 1


class MuonConfig(MomentsConfig):
    state_slots = frozenset({"exp_avg"})
    skips_on_device = True

    matrices: Annotated[Regex, OPTIMIZER_STATE] = _IN_BLOCKS
    """Matrices whose names hold this pattern get Muon's update. All else gets AdamW's."""
    momentum: Fraction = 0.95
    """Decay rate of those matrices' mean gradient."""

    def group_flags(self, name: str, parameter: Tensor) -> tuple[str, ...]:
        return (_FLAG,) if parameter.dim() == 2 and re.search(self.matrices, name) else ()

    def build(self, groups: ParameterGroups) -> torch.optim.Optimizer:
        if not any(_FLAG in group for group in groups):
            problem = f"optim.matrices ({self.matrices}) matches no matrix that is trained"
            if self.matrices != _IN_BLOCKS:
                raise ElocuteError(f"{problem}; give a pattern of the hidden layers' names")
            log.warning("%s, so all parameters get AdamW's update", problem)
        return Muon(groups, self)


def orthogonalise(matrices: Tensor) -> Tensor:
    """[N, rows, columns], with every singular value brought near 1 by Newton-Schulz iterations."""
    is_tall = matrices.shape[1] > matrices.shape[2]
    x = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp_min(1e-12)
    if has_bfloat16(x.device):
        x = x.bfloat16()
    a, b, c = _QUINTIC
    for _ in range(_ITERATIONS):
        gram = x.mT @ x if is_tall else x @ x.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
        polynomial.diagonal(dim1=1, dim2=2).add_(a)  # adding a * x would copy all of x
        x = x @ polynomial if is_tall else polynomial @ x
    return x.to(matrices.dtype)


class Muon(torch.optim.AdamW):
    def __init__(self, groups: ParameterGroups, config: MuonConfig) -> None:
        super().__init__(groups, config.lr, config.betas, config.eps, fused=can_fuse(groups))
        self._momentum = config.momentum

    def __setstate__(self, state: dict[str, Any]) -> None:
        # AdamW's would look for a step count in the matrices' state too.
        torch.optim.Optimizer.__setstate__(self, state)

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        groups = self.param_groups
        self.param_groups = [group for group in groups if _FLAG not in group]
        try:
            super().step()
        finally:
            self.param_groups = groups
        for group in groups:
            if _FLAG in group:
                for matrices in batches_of_one_shape(group["params"]):
                    self._update(matrices, group)

    def _update(self, matrices: list[Any], group: dict[str, Any]) -> None:
        """They have one shape."""
        for p in matrices:
            if not self.state[p]:
                self.state[p] = {"exp_avg": torch.zeros_like(p)}
        weights = [local(p) for p in matrices]
        gradients = [local(p.grad) for p in matrices]
        means = [local(self.state[p]["exp_avg"]) for p in matrices]
        gate = gate_of(self, gradients)
        torch._foreach_mul_(means, 1 - gate * (1 - self._momentum))
        torch._foreach_add_(means, gradients, alpha=1 - self._momentum)
        torch._foreach_lerp_(gradients, means, self._momentum)  # Nesterov's look ahead
        rate = gate * group["lr"]
        size = _ADAMS_STEP_SIZE * math.sqrt(max(matrices[0].shape))
        stacked = orthogonalise(torch.stack([whole(p.grad) for p in matrices]))
        updates = list((stacked * (rate * size)).contiguous())
        if mesh_of(matrices[0]):
            updates = [local(shard_like(x, p)) for x, p in zip(updates, matrices, strict=True)]
        torch._foreach_mul_(weights, 1 - rate * group["weight_decay"])
        torch._foreach_sub_(weights, updates)
