"""Settings that are valid, but that another setting leaves without effect."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from elocute.config.changes import settings
from elocute.config.loading import schema_keys
from elocute.config.schema import Config

# A pattern of keys -> the setting that they depend on, and whether its value gives them effect.
_NEEDS: dict[str, tuple[str, Any]] = {
    r"data\.batch_seconds": ("data.batch_size", lambda size: size is None),
    r"data\.valid_share": ("data.valid", lambda paths: not paths),
    r"tokenizer\.(kind|vocab_size)": ("tokenizer.path", lambda path: path is None),
    r"tokenizer\.vocab_size": ("tokenizer.kind", lambda kind: kind != "characters"),
    r"model\.\w+\.\w*dropout": ("model.dropout", bool),
    r"model\.predictor\.context": ("model.predictor.kind", lambda kind: kind == "stateless"),
    r"model\.predictor\.layers": ("model.predictor.kind", lambda kind: kind == "lstm"),
    r"loss\.(band|cheap_weight)": ("loss.mode", lambda mode: mode == "pruned"),
    r"optim\.warmup_share": ("optim.warmup_steps", lambda steps: steps is None),
    r"optim\.min_lr": ("optim.schedule", lambda schedule: schedule != "constant"),
    r"train\.epochs": ("train.max_steps", lambda steps: steps is None),
    r"train\.ema_decay_moving_vars": ("train.ema_decay", lambda decay: decay > 0),
    r"train\.early_stop\..*": ("train.early_stop.window", bool),
    r"checkpoint\.best_from_epoch": ("checkpoint.keep_best", bool),
    r"multitask\.alpha|final_weight": (
        "multitask.schedule",
        lambda s: s in ("exponential", "sigmoid"),
    ),
    r"weight": ("multitask.schedule", lambda s: s not in ("round_robin", "sequential")),
    r"steps": ("multitask.schedule", lambda schedule: schedule == "sequential"),
}


def idle_settings(config: Config, keys: Iterable[str]) -> Iterator[str]:
    """Says why, for each of `keys` that is off its default and yet changes nothing."""
    values, fields = settings(config), schema_keys()
    for key in keys:
        task = match[0] if (match := re.match(r"tasks\.[^.]+\.", key)) else ""
        name = key.removeprefix(task)
        field = fields.get(f"tasks.*.{name}" if task else name)
        if field is None or values.get(key, field.default) == field.default:
            continue
        own = [values.get(f"tasks.{other}.{key}", values[key]) for other in config.tasks]
        if own and values[key] not in own:
            yield f"{key} has no effect, since every task sets its own"
        for pattern, (needed, gives_effect) in _NEEDS.items():
            if re.fullmatch(pattern, name):
                value = values.get(task + needed, values.get(needed))
                if not gives_effect(value):
                    yield f"{key} has no effect, since {needed} is {value}"
