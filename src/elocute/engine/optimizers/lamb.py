"""LAMB (You et al., 2020), as Apex has it."""

import math
from typing import Any

import torch
from torch import Tensor

from elocute.engine.optimizers.base import MomentsConfig, ParameterGroups, count_step, gate_of
from elocute.engine.parallel.dtensors import local, norms

_VALUES_AT_A_TIME = 2**23  # bounds the memory that the updates take


class LambConfig(MomentsConfig):
    skips_on_device = True

    def build(self, groups: ParameterGroups) -> torch.optim.Optimizer:
        return Lamb(groups, self.betas, self.eps)


def _bias_corrections(beta: float, steps: Tensor) -> tuple[Tensor, ...]:
    """1 - beta**step, which float32 would round badly for a beta near 1."""
    log_beta = math.log(beta) if beta else -math.inf
    return (-torch.expm1(log_beta * steps)).unbind()


class Lamb(torch.optim.Optimizer):
    """Adam's update, scaled for each tensor to the tensor's own norm, unless it has no decay."""

    def __init__(self, groups: ParameterGroups, betas: tuple[float, float], eps: float) -> None:
        super().__init__(groups, {"lr": 0.0, "betas": betas, "eps": eps})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            chunk = []
            size = 0
            for parameter in group["params"]:
                if parameter.grad is None:
                    continue
                chunk.append(parameter)
                size += parameter.numel()
                if size >= _VALUES_AT_A_TIME:
                    self._update(chunk, group)
                    chunk = []
                    size = 0
            if chunk:
                self._update(chunk, group)

    def _update(self, parameters: list[Tensor], group: dict[str, Any]) -> None:
        for p in parameters:
            if not self.state[p]:
                self.state[p] = {name: torch.zeros_like(p) for name in ("exp_avg", "exp_avg_sq")}
        states = [self.state[p] for p in parameters]
        beta1, beta2 = group["betas"]
        weights = [local(p) for p in parameters]
        gradients = [local(p.grad) for p in parameters]
        first = [local(state["exp_avg"]) for state in states]
        second = [local(state["exp_avg_sq"]) for state in states]

        gate = gate_of(self, gradients)
        steps = count_step(states, gate, weights[0].device)
        torch._foreach_mul_(first, 1 - gate * (1 - beta1))
        torch._foreach_add_(first, gradients, alpha=1 - beta1)
        torch._foreach_mul_(second, 1 - gate * (1 - beta2))
        torch._foreach_addcmul_(second, gradients, gradients, 1 - beta2)
        updates = torch._foreach_div(second, _bias_corrections(beta2, steps))
        torch._foreach_sqrt_(updates)
        torch._foreach_add_(updates, group["eps"])
        torch._foreach_mul_(updates, _bias_corrections(beta1, steps))
        torch._foreach_reciprocal_(updates)
        torch._foreach_mul_(updates, first)
        if group["weight_decay"]:
            torch._foreach_add_(updates, weights, alpha=group["weight_decay"])
            weight_norms, update_norms = norms([*weights, *updates], 2 * parameters).chunk(2)
            are_positive = (weight_norms > 0) & (update_norms > 0)
            ratios = torch.where(are_positive, weight_norms / update_norms, 1)
            torch._foreach_mul_(updates, ratios.unbind())
        torch._foreach_mul_(updates, gate * group["lr"])
        torch._foreach_sub_(weights, updates)
