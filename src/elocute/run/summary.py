"""Tables that a run prints as it starts."""

from collections import Counter
from collections.abc import Mapping

from torch import nn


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
