"""LoRA (Hu et al., 2021): a model learns a low-rank change to some of its matrices."""

import re
from collections.abc import Sequence
from typing import Annotated, Any, Protocol

import torch
from torch import Tensor, nn
from torch.nn import functional

from elocute.config.marks import OPTIMIZER_STATE, Needs
from elocute.config.section import Count, OneOrMore, Positive, Regex, Section
from elocute.runtime.errors import ElocuteError


class LoraConfig(Section):
    default_effect = OPTIMIZER_STATE

    rank: Count = 0
    """Train a change of this rank to each adapted matrix, and not the matrix. 0 is off."""
    scale: Annotated[Positive, Needs("rank")] = 2.0
    """Multiplies that change. It is what others call alpha, divided by the rank."""
    parts: Annotated[list[str], OneOrMore, Needs("rank")] = []
    """The modules that are adapted, and otherwise frozen. If empty, those that `model.init` has."""
    layers: Annotated[Regex, Needs("rank")] = "."
    """Of the linear layers in their blocks, those whose names hold this pattern get adapters."""


class HasBlocks(Protocol):
    """A model and its repeated blocks, as a task has them."""

    model: Any

    def blocks(self) -> Sequence[nn.Module]: ...


class AdaptedLinear(nn.Linear):
    """Reading a checkpoint merges these tensors into `weight`, so inference never meets them."""

    lora_down: nn.Parameter
    lora_up: nn.Parameter
    lora_scale: Tensor

    def forward(self, input: Tensor) -> Tensor:
        narrow = functional.linear(input, self.lora_down) * self.lora_scale
        return super().forward(input) + functional.linear(narrow, self.lora_up)


def _adapt(layer: Any, config: LoraConfig) -> None:
    """In place, since heads and other tasks may hold the layer too."""
    layer.__class__ = AdaptedLinear
    bound = layer.in_features**-0.5
    down = torch.empty(config.rank, layer.in_features).uniform_(-bound, bound)
    layer.lora_down = nn.Parameter(down.to(layer.weight))
    layer.lora_up = nn.Parameter(layer.weight.new_zeros(layer.out_features, config.rank))
    layer.register_buffer("lora_scale", layer.weight.new_tensor(config.scale))


def add_adapters(task: HasBlocks, config: LoraConfig) -> None:
    """Adapts the linear layers in the blocks of `config.parts`, and freezes the rest of those."""
    model = task.model
    in_blocks = {layer for block in task.blocks() for layer in block.modules()}
    adapted_parts = set()
    for name, layer in model.named_modules():
        part = next((x for x in config.parts if name.startswith(f"{x}.")), None)
        # An adapter would do nothing in a layer that is not called.
        is_plain = type(layer) is nn.Linear and not getattr(layer, "is_bypassed", False)
        if part and layer in in_blocks and is_plain and re.search(config.layers, name):
            _adapt(layer, config)
            adapted_parts.add(part)
    if not adapted_parts:
        raise ElocuteError(
            "train.lora finds no linear layer to adapt; it needs a model.init that has blocks, and "
            "a train.lora.layers that matches some of their names"
        )
    for part in adapted_parts:
        for name, parameter in model.get_submodule(part).named_parameters():
            parameter.requires_grad_(name.endswith(("lora_down", "lora_up")))
