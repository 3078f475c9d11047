"""A new run's first weights: loading some from other checkpoints, freezing some, and saying so."""

import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import safetensors.torch
from torch import Tensor, nn

from elocute.engine.config import InitRules
from elocute.runtime.errors import ElocuteError, suggestion
from elocute.store.checkpoints import is_checkpoint, read_weights
from elocute.store.folder import RunFolder
from elocute.store.selection import select_weights

_SETTING = "train.init_from_checkpoint_rules"


class TensorOrigin(NamedTuple):
    path: Path
    name: str

    def __str__(self) -> str:
        return f"{self.path}: {self.name}"


def _read(path: Path) -> dict[str, Tensor]:
    if path.is_dir():
        return read_weights(path) if is_checkpoint(path) else select_weights(RunFolder(path))
    try:
        return safetensors.torch.load_file(path)
    except (OSError, safetensors.SafetensorError):
        problem = "is not a safetensors file" if path.exists() else "does not exist"
        raise ElocuteError(
            f"{_SETTING}: {path} {problem}; give a run, a checkpoint or a .safetensors file"
        ) from None


def _source_name(name: str, rules: InitRules) -> str | None:
    if any(re.match(pattern, name) for pattern in rules.ignore):
        return None
    for pattern, template in rules.rules:
        if match := re.match(pattern, name):
            try:
                return template % match.groups()
            except (TypeError, ValueError):
                raise ElocuteError(
                    f"{_SETTING}: {template!r} needs one %s for each group of {pattern!r}"
                ) from None
    return None


def warm_start(
    model: nn.Module, sources: Mapping[Path, InitRules]
) -> dict[str, TensorOrigin | None]:
    """Returns where each of the model's tensors came from; None if it stayed fresh."""
    tensors = model.state_dict()
    origins: dict[str, TensorOrigin | None] = dict.fromkeys(tensors)
    for path, rules in sources.items():
        wanted = {name: source for name in tensors if (source := _source_name(name, rules))}
        if not wanted:
            raise ElocuteError(
                f"{_SETTING}: the rules for {path} match none of the model's names, which look "
                f"like {next(iter(tensors))}"
            )
        stored = _read(path)
        for name, source in wanted.items():
            if origins[name]:
                raise ElocuteError(
                    f"{_SETTING}: {name} would come from both {origins[name]} and {path}; "
                    "add it to one's `ignore`"
                )
            if source not in stored:
                raise ElocuteError(
                    f"{_SETTING}: {path} has no {source} for {name}; change the rule or add the "
                    f"name to `ignore`.{suggestion(source, stored)}"
                )
            if stored[source].shape != tensors[name].shape:
                raise ElocuteError(
                    f"{_SETTING}: {name} is {list(tensors[name].shape)} here but {source} in "
                    f"{path} is {list(stored[source].shape)}; add it to `ignore`"
                )
            tensors[name].copy_(stored[source])
            origins[name] = TensorOrigin(path, source)
    return origins


def check_lr_factors(model: nn.Module, factors: list[tuple[str, float]]) -> None:
    for pattern, _ in factors:
        _matching(model, pattern, "optim.lr_factors")


def _matching(model: nn.Module, pattern: str, setting: str) -> list[nn.Parameter]:
    parameters = dict(model.named_parameters(remove_duplicate=False))
    matched = [parameters[name] for name in parameters if re.match(pattern, name)]
    if not matched:
        raise ElocuteError(
            f"{setting}: {pattern!r} matches no parameter; the names look like "
            f"{next(iter(parameters))}"
        )
    return matched


def freeze(model: nn.Module, patterns: list[str]) -> None:
    for pattern in patterns:
        for parameter in _matching(model, pattern, "train.freeze"):
            parameter.requires_grad_(False)
    if not any(parameter.requires_grad for parameter in model.parameters()):
        raise ElocuteError("train.freeze covers every parameter, so nothing would be trained")


def _table(rows: list[tuple[str, str]]) -> str:
    width = max(len(name) for name, _ in rows)
    return "".join(f"\n  {name:<{width}}  {value}" for name, value in rows)


def model_summary(model: nn.Module) -> str:
    depth = 2 if isinstance(model, nn.ModuleDict) else 1
    sizes: Counter[str] = Counter()
    frozen: Counter[str] = Counter()
    for name, parameter in model.named_parameters():
        part = ".".join(name.split(".")[:depth])
        sizes[part] += parameter.numel()
        if not parameter.requires_grad:
            frozen[part] += parameter.numel()
    rows = [
        (part, f"{size:>11,}" + (f"  ({frozen[part]:,} frozen)" if frozen[part] else ""))
        for part, size in sizes.items()
    ]
    return f"Model: {sizes.total():,} parameters{_table(rows)}"


def warm_start_summary(origins: Mapping[str, object]) -> str:
    loaded = sum(map(bool, origins.values()))
    rows = [(name, str(origin or "fresh")) for name, origin in origins.items()]
    return f"{loaded} of {len(origins)} tensors are loaded:{_table(rows)}"
