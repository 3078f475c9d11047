"""Models whose parameters have a shape and a device, but take no memory.

A sharded model starts so, and is filled a block at a time. So does a large imported one. It is
built on the meta device. Each parameter then becomes a placeholder on the real device: one NaN with
a stride of 0, so that using it by mistake cannot pass for a result.
"""

import contextlib
import copy
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.module import register_module_parameter_registration_hook
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

_INITIALIZERS = {"normal_", "uniform_", "kaiming_uniform_", "constant_", "fill_", "zero_"}


def placeholder_like(tensor: Tensor, device: torch.device) -> Tensor:
    value = torch.nan if tensor.is_floating_point() else 0
    return torch.full((), value, dtype=tensor.dtype, device=device).expand(tensor.shape)


def is_placeholder(tensor: Tensor) -> bool:
    return tensor.numel() > 1 and not any(tensor.stride())


def _placeholders(model: nn.Module, device: torch.device) -> dict[int, Any]:
    return {
        id(p): nn.Parameter(placeholder_like(p, device), p.requires_grad)
        for p in model.parameters()
    }


class _WithoutInitializing(TorchFunctionMode):
    """A meta tensor has no values to set, and torch would import its compiler to set them."""

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        tensor = args[0] if args else kwargs.get("tensor")
        if getattr(func, "__name__", "") in _INITIALIZERS and getattr(tensor, "is_meta", False):
            return tensor
        return func(*args, **kwargs)


def _build_on_meta(build: Callable[[], nn.Module]) -> nn.Module:
    """Only the parameters. Buffers are computed as usual, since checkpoints lack some of them."""
    moved: Any = WeakIdKeyDictionary()  # a parameter that is registered twice must stay one

    def to_meta(module: nn.Module, name: str, parameter: nn.Parameter) -> nn.Parameter:
        if parameter.is_meta:
            return parameter
        return moved.setdefault(
            parameter, nn.Parameter(parameter.to("meta"), parameter.requires_grad)
        )

    hook = register_module_parameter_registration_hook(to_meta)  # type: ignore[arg-type]
    with hook, _WithoutInitializing():
        return build()


def build_without_weights(build: Callable[[], nn.Module], device: torch.device) -> nn.Module:
    model = None
    with contextlib.suppress(RuntimeError):
        model = _build_on_meta(build)
    if model is None or any(buffer.is_meta for buffer in model.buffers()):
        model = build()  # its constructor computes with its weights
    placeholders = _placeholders(model, device)
    for module in model.modules():
        for name, parameter in list(module.named_parameters(recurse=False, remove_duplicate=False)):
            setattr(module, name, placeholders[id(parameter)])
    return model


def take_over(model: nn.Module, weights: Mapping[str, Tensor]) -> None:
    """Its placeholders become the weights of their names and shapes, with no copy made."""
    for name, parameter in model.named_parameters():
        if is_placeholder(parameter) and name in weights and weights[name].shape == parameter.shape:
            parameter.data = weights[name].to(parameter.dtype).contiguous()


def copy_without_weights(
    model: nn.Module, blocks: list[nn.Module], device: torch.device
) -> tuple[nn.Module, list[nn.Module]]:
    """The copy, and its own of the model's `blocks`."""
    return copy.deepcopy((model, blocks), _placeholders(model, device))


def free_weights(module: nn.Module) -> None:
    for parameter in module.parameters():
        parameter.data = placeholder_like(parameter, parameter.device)


def materialize(module: nn.Module) -> None:
    for parameter in filter(is_placeholder, module.parameters()):
        parameter.data = torch.zeros_like(parameter, memory_format=torch.contiguous_format)
