"""The optimizer, with its state keyed by parameter names."""

import torch
from torch import Tensor, nn

from elocute.config.engine import OptimConfig


def build_optimizer(config: OptimConfig, model: nn.Module) -> torch.optim.Optimizer:
    trained = [(name, p) for name, p in model.named_parameters() if p.requires_grad]
    groups = [
        {
            "params": [pair for pair in trained if (pair[1].dim() > 1) == decays],
            "weight_decay": rate,
        }
        for decays, rate in ((True, config.weight_decay), (False, 0.0))
    ]
    fused = trained[0][1].device.type in ("cpu", "cuda")
    return torch.optim.AdamW(
        [group for group in groups if group["params"]],
        config.lr,
        config.betas,
        config.eps,
        fused=fused,
    )


def _names(optimizer: torch.optim.Optimizer) -> list[str]:
    return [name for group in optimizer.param_groups for name in group["param_names"]]


def optimizer_tensors(optimizer: torch.optim.Optimizer) -> dict[str, Tensor]:
    names, state = _names(optimizer), optimizer.state_dict()["state"]
    return {f"{names[i]}.{slot}": value for i in state for slot, value in state[i].items()}


def load_optimizer_tensors(optimizer: torch.optim.Optimizer, tensors: dict[str, Tensor]) -> None:
    """The hyperparameters stay as the config has them."""
    indices = {name: i for i, name in enumerate(_names(optimizer))}
    state: dict[int, dict[str, Tensor]] = {}
    for key, value in tensors.items():
        name, _, slot = key.rpartition(".")
        state.setdefault(indices[name], {})[slot] = value
    optimizer.load_state_dict({**optimizer.state_dict(), "state": state})
