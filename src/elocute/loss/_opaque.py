"""Functions that autograd and `torch.compile` call, but do not look into."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable


def pad_gradients(ctx: Any, leading: Sequence[Tensor]) -> tuple[Tensor | None, ...]:
    """Adds None for each of the inputs after the leading ones."""
    return tuple(leading) + (None,) * (len(ctx.needs_input_grad) - len(leading))


class Operator:
    """A custom operator when it is traced, and a direct call otherwise.

    The dispatcher would add half a millisecond to each call, and import the compiler on the first.
    """

    def __init__(self, function: Callable[..., Any], schema: str | None) -> None:
        name = f"elocute::{function.__name__.strip('_')}"
        self._traced = torch.library.custom_op(name, function, mutates_args=(), schema=schema)
        self._direct = function
        self.register_fake = self._traced.register_fake

    def register_autograd(self, backward: Callable[..., Any], save: Callable[..., None]) -> None:
        """`backward` gives the gradients of the leading inputs; the others have none."""
        function = self._direct

        def padded(ctx: Any, *gradients: Tensor | None) -> tuple[Tensor | None, ...]:
            leading = () if gradients[0] is None else backward(ctx, gradients[0])
            return pad_gradients(ctx, leading)

        def setup(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
            ctx.mark_non_differentiable(*output[1:])  # they are for the backward pass
            ctx.set_materialize_grads(False)
            save(ctx, inputs, output[1:])

        def forward(ctx: Any, *inputs: Any) -> tuple[Tensor, ...]:
            output = function(*inputs)
            setup(ctx, inputs, output)
            return output

        methods = {
            "forward": staticmethod(forward),
            "backward": staticmethod(once_differentiable(padded)),
        }
        direct: Any = type(function.__name__.strip("_"), (torch.autograd.Function,), methods)
        self._direct = direct.apply
        self._traced.register_autograd(padded, setup_context=setup)

    def __call__(self, *arguments: Any) -> Any:
        if torch.compiler.is_compiling() or type(arguments[0]) not in (Tensor, torch.nn.Parameter):
            return self._traced(*arguments)
        return self._direct(*arguments)


def operator(schema: str | None = None) -> Callable[[Callable[..., Any]], Operator]:
    """Without a schema, it is taken from the function's annotations."""
    return lambda function: Operator(function, schema)
