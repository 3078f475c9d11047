"""A convolution that `train.compile` makes one program of, whatever the length of its input.

The compiler of torch 2.13 fixes that length when it sees a convolution's backward pass, so here
that pass is an operator which it does not look into.
"""

from typing import Any

import torch
from torch import Tensor, nn

from elocute.nn.layers import is_traced


def convolve(layer: nn.Conv1d | nn.Conv2d, x: Tensor) -> Tensor:
    """`layer(x)`, for one that pads with zeros."""
    if is_traced() or not torch.compiler.is_compiling():
        return layer(x)
    sizes = layer.stride, layer.padding, layer.dilation
    y = _Convolution.apply(x, layer.weight, *sizes, layer.groups)
    return y if layer.bias is None else y + layer.bias.to(y.dtype).view(-1, *[1] * (y.dim() - 2))


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, *shape: Any) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.shape = shape
        convolution = torch.conv1d if x.dim() == 3 else torch.conv2d
        return convolution(x, weight, None, *shape)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return *_gradients(gradient, *ctx.saved_tensors, *ctx.shape), *[None] * len(ctx.shape)


@torch.library.custom_op("elocute::convolution_gradients", mutates_args=())
def _gradients(
    gradient: Tensor,
    x: Tensor,
    weight: Tensor,
    stride: list[int],
    padding: list[int],
    dilation: list[int],
    groups: int,
) -> tuple[Tensor, Tensor]:
    inputs = x.to(gradient.dtype), weight.to(gradient.dtype)  # as autocast had them
    by_x, by_weight, _ = torch.ops.aten.convolution_backward(
        gradient, *inputs, None, stride, padding, dilation, False, [0], groups, [True, True, False]
    )
    return torch.empty_like(x).copy_(by_x), torch.empty_like(weight).copy_(by_weight)


@_gradients.register_fake
def _(gradient: Tensor, x: Tensor, weight: Tensor, *shape: Any) -> tuple[Tensor, Tensor]:
    return torch.empty_like(x), torch.empty_like(weight)
