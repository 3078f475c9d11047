"""LoRA's adapters among a checkpoint's weights."""

from torch import Tensor

_SCALE = ".lora_scale"


def merge_adapters(weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """The weights of the plain model that computes the same."""
    weights = dict(weights)
    for layer in [name.removesuffix(_SCALE) for name in weights if name.endswith(_SCALE)]:
        up, down, scale = (weights.pop(f"{layer}.lora_{x}") for x in ("up", "down", "scale"))
        weights[f"{layer}.weight"] = weights[f"{layer}.weight"].addmm(up, down, alpha=float(scale))
    return weights
