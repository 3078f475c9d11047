"""A recurrence over time, which XLA compiles as one loop."""

import importlib
from collections.abc import Callable

import torch
from torch import Tensor

Step = Callable[..., Tensor]


def scan(step: Step, start: Tensor, *inputs: Tensor) -> Tensor:
    """[B, T + 1, ...]: `start`, and the state after each `step(state, *inputs at that time)`.

    The inputs are floats or masks, [B, T, ...], and `step` may use no other tensor. Take no
    gradient through it: XLA would need JAX for that.
    """
    if start.device.type == "xla" and inputs[0].shape[1]:
        return torch.cat([start[:, None], _in_one_loop(step, start, inputs)], 1)
    states = [start]
    for now in zip(*(x.unbind(1) for x in inputs), strict=True):
        states.append(step(states[-1], *now))
    return torch.stack(states, 1)


def _in_one_loop(step: Step, start: Tensor, inputs: tuple[Tensor, ...]) -> Tensor:
    """Unrolled, the recurrence of a two-second utterance would take minutes to compile."""

    def body(state: Tensor, now: tuple[Tensor, ...]) -> tuple[Tensor, Tensor]:
        typed = (x if x.is_floating_point() else x != 0 for x in now)  # masks arrive as integers
        state = step(state, *typed)
        return state, state

    loop = importlib.import_module("torch_xla.experimental.scan").scan
    _, states = loop(body, start, tuple(x.transpose(0, 1) for x in inputs))
    return states.transpose(0, 1)
