"""Lingvo's learning rate, its schedule and its optimizer -> the section `optim`."""

import math
import re
from collections.abc import Mapping
from typing import Any

Settings = dict[str, Any]


class Params:
    """Some of a `params.txt`'s keys, under a prefix. It notes which of them are read."""

    def __init__(self, values: Mapping[str, Any], used: set[str], prefix: str) -> None:
        self._values, self._used, self._prefix = values, used, prefix

    def under(self, name: str) -> "Params":
        return Params(self._values, self._used, f"{self._prefix}{name}.")

    def number(self, key: str, default: float) -> float:
        value = self._values.get(self._prefix + key)
        if not isinstance(value, int | float):
            return default
        self._used.add(self._prefix + key)
        return value

    @property
    def kind(self) -> str:
        """Its class, by the name that newer versions have."""
        name = str(self._values.get(f"{self._prefix}cls") or "").rpartition("/")[2]
        return re.sub("LearningRate", "", name)

    def accept_kind(self) -> None:
        self._used.add(f"{self._prefix}cls")


def _halving(peak: float, warmup: float, start: float, half_life: float, floor: float) -> Settings:
    steps = {"warmup_steps": int(warmup), "decay_start": int(start), "half_life": half_life}
    return {"schedule": "half_life", "lr": peak, "min_lr": peak * floor, **steps}


def _schedule(rate: float, schedule: Params) -> Settings | None:
    number = schedule.number
    if schedule.kind in ("", "Constant", "ConstantOne"):
        return {"schedule": "constant", "lr": rate * number("value", 1), "warmup_steps": 0}
    if schedule.kind == "ContinuousSchedule":
        decay = number("start_step", 400_000), number("half_life_steps", 100_000)
        return _halving(rate * number("initial_value", 1), 0, *decay, number("min", 0.01))
    if schedule.kind == "LinearRampupExponentialDecay" and 0 < (floor := number("min", 0.01)) < 1:
        warmup = number("warmup", 300)
        start = max(warmup + 1, number("decay_start", 70_000))
        length = max(number("decay_end", 100_000) - start, 1)
        return _halving(rate, warmup, start, length / -math.log2(floor), floor)
    if schedule.kind == "TransformerSchedule":
        warmup = max(number("warmup_steps", 4000) * number("worker_replicas", 1), 1)
        scale = rate * max(number("model_dim", 512), 1) ** -0.5
        floor = scale * (max(number("decay_end", math.inf), 0) + 1) ** -0.5
        peak = {"lr": scale * warmup**-0.5, "warmup_steps": int(warmup)}
        return {"schedule": "inverse_sqrt", "min_lr": floor, **peak}
    return None


def optimizer_settings(train: Params) -> Settings | None:
    """None unless the optimizer and the schedule both have a counterpart: a rate needs both."""
    optimizer, schedule = train.under("optimizer"), train.under("lr_schedule")
    if optimizer.kind not in ("", "Adam", "AdamV2"):
        return None
    if not (settings := _schedule(train.number("learning_rate", 0), schedule)):
        return None
    optimizer.accept_kind()
    schedule.accept_kind()
    return settings | {
        "name": "adamw",
        "betas": [optimizer.number("beta1", 0.9), optimizer.number("beta2", 0.999)],
        "eps": optimizer.number("epsilon", 1e-6),
        "weight_decay": 0,
        "clip_norm": train.number("clip_gradient_norm_to_value", 0) or None,
    }
