"""The optimizer, with its state keyed by parameter names."""

import re
from typing import Any

import torch
from torch import Tensor, nn

from elocute.config.engine import OptimConfig
from elocute.engine.lamb import Lamb
from elocute.errors import ElocuteError
from elocute.parallel.shards import mesh_of, spread_like


def _groups(config: OptimConfig, model: nn.Module) -> list[dict[str, Any]]:
    trained = {name: p for name, p in model.named_parameters() if p.requires_grad}
    groups: dict[tuple[float, float, Any], list[tuple[str, Tensor]]] = {}
    for name, p in trained.items():
        decay = config.weight_decay if p.dim() > 1 or config.decay_vectors else 0.0
        factor = next((x for pattern, x in config.lr_factors if re.match(pattern, name)), 1.0)
        groups.setdefault((decay, factor, mesh_of(p)), []).append((name, p))  # one mesh to a kernel
    return [
        {"params": named, "weight_decay": decay, "lr_factor": factor}
        for (decay, factor, _), named in groups.items()
    ]


def build_optimizer(config: OptimConfig, model: nn.Module) -> torch.optim.Optimizer:
    groups = _groups(config, model)
    if config.name == "lamb":
        return Lamb(groups, config.betas, config.eps)
    if config.name == "rmsprop":
        return torch.optim.RMSprop(groups, config.lr, config.betas[1], config.eps)
    fused = next(model.parameters()).device.type in ("cpu", "cuda")
    return torch.optim.AdamW(groups, config.lr, config.betas, config.eps, fused=fused)


def _names(optimizer: torch.optim.Optimizer) -> list[str]:
    return [name for group in optimizer.param_groups for name in group["param_names"]]


def optimizer_tensors(optimizer: torch.optim.Optimizer) -> dict[str, Tensor]:
    names = _names(optimizer)
    state = optimizer.state_dict()["state"]
    return {f"{names[i]}.{slot}": value for i in state for slot, value in state[i].items()}


def load_optimizer_tensors(optimizer: torch.optim.Optimizer, tensors: dict[str, Tensor]) -> None:
    """The hyperparameters stay as the config has them."""
    indices = {name: i for i, name in enumerate(_names(optimizer))}
    parameters = [p for group in optimizer.param_groups for p in group["params"]]
    state: dict[int, dict[str, Tensor]] = {}
    for key, value in tensors.items():
        name, _, slot = key.rpartition(".")
        if (index := indices.get(name)) is not None:  # or it is another pipeline stage's
            state.setdefault(index, {})[slot] = spread_like(value, parameters[index])
    is_rmsprop = isinstance(optimizer, torch.optim.RMSprop)
    if any(("square_avg" in slots) != is_rmsprop for slots in state.values()):
        raise ElocuteError(
            "train.continue_init: RMSprop's state and Adam's or LAMB's do not fit each other; keep "
            "the optim.name that model.init was trained with"
        )
    optimizer.load_state_dict({**optimizer.state_dict(), "state": state})
