"""The learning rate, as a function of the step."""

import math

from elocute.config.engine import OptimConfig


def learning_rate(config: OptimConfig, step: int, total_steps: int) -> float:
    """The rate of update number `step`, counted from 1."""
    warmup = config.warmup_steps
    if warmup is None:
        warmup = round(config.warmup_share * total_steps)
    if step <= warmup:
        return config.lr * step / warmup
    if config.schedule == "constant":
        return config.lr
    if config.schedule == "inverse_sqrt":
        return max(config.lr * math.sqrt(max(warmup, 1) / step), config.min_lr)
    done = (step - 1 - warmup) / (total_steps - warmup)  # so the last update still moves
    left = 1 - done if config.schedule == "linear" else (1 + math.cos(math.pi * done)) / 2
    return config.min_lr + (config.lr - config.min_lr) * left
