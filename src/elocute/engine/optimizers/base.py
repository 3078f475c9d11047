"""What an optimizer's config is."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.optim import Optimizer

from elocute.config.components import OPTIMIZERS
from elocute.config.marks import COMMON, OPTIMIZER_STATE, Needs, among, unless, unset
from elocute.config.section import Amount, Component, Count, Fraction, Positive, Regex, Size
from elocute.engine.parallel.dtensors import mesh_of

ParameterGroups = list[dict[str, Any]]
_VALUES_AT_A_TIME = 2**24  # bounds the memory that stacking takes
_ENDING_SCHEDULES = ("cosine", "linear", "bert")  # the others do not depend on the total


class OptimizerConfig(Component):
    """The keys under `optim`. Register a subclass to add an optimizer.

    The engine sets each group's `lr` before every step, and saves all that the optimizer keeps in
    `state` and `param_groups`: tensors, and values that JSON can hold.
    """

    registry = OPTIMIZERS
    kind_key = "name"
    state_slots: ClassVar[frozenset[str]] = frozenset()  # that a stored state must have
    state_size: ClassVar[int] = 2  # values that it keeps for each of a parameter's
    skips_on_device: ClassVar[bool] = False  # its optimizer heeds `found_inf`, as torch's fused do

    name: Annotated[str, OPTIMIZER_STATE] = "adamw"
    """The optimizer."""
    lr: Annotated[Amount, COMMON] = 1e-3
    """The peak learning rate. 0 lets a classifier choose one that suits its model."""
    weight_decay: Amount = 0.01
    """Decoupled from the gradient, except in RMSprop."""
    decay_vectors: bool = False
    """Decay biases and norms too, and not only matrices and kernels."""
    lr_factors: list[tuple[Regex, Amount]] = []
    """Pairs of a pattern of parameters and a factor on their rate. The first match counts."""
    clip_norm: Positive | None = 5.0
    """Limit on the norm of the whole gradient."""
    schedule: Literal[
        "cosine",
        "linear",
        "inverse_sqrt",
        "constant",
        "exponential",
        "transformer",
        "bert",
        "half_life",
    ] = "cosine"
    """What the rate does after it has risen as `lr * s / w`, for step s of n, with w of warm-up.

    `cosine` and `linear` fall to `min_lr`. `inverse_sqrt` is `lr * sqrt(w / s)`, and `transformer`
    is that with s from 0, as TensorFlowASR's. `bert` is `lr * (1 - s / n)` with s from 0.
    `exponential` is MLPerf's: it rises as `(s + 1) / (w + 1)`, holds, and then falls each epoch.
    `half_life` is Lingvo's, with s from 0.
    """
    warmup_steps: Count | None = None
    """Steps of linear warm-up. If null, `warmup_epochs` or else `warmup_fraction` decides."""
    warmup_epochs: Annotated[Count | None, unset("warmup_steps")] = None
    """The warm-up in epochs."""
    warmup_fraction: Annotated[Fraction, unset("warmup_steps"), unset("warmup_epochs")] = 0.1
    """The warm-up as a fraction of the run."""
    revisions: Annotated[
        list[tuple[Size, Size]], Needs("train.max_steps"), among("schedule", *_ENDING_SCHEDULES)
    ] = []
    """Repeats a [timed run](runs.md#a-time-limit): pairs of a step, and the total that the schedule
    aimed at until then."""
    min_lr: Annotated[Amount, unless("schedule", "constant")] = 0.0
    """Where the decay ends."""
    max_lr: Positive | None = None
    """A ceiling on the rate."""
    hold_epochs: Annotated[Count, among("schedule", "exponential")] = 0
    """`exponential`: epochs at the peak."""
    epoch_decay: Annotated[float, Field(gt=0, le=1), among("schedule", "exponential")] = 0.935
    """`exponential`: the factor for each epoch after those."""
    decay_start: Annotated[Count, among("schedule", "half_life")] = 0
    """`half_life`: the step at which the rate begins to fall."""
    half_life: Annotated[Positive, among("schedule", "half_life")] = 100_000
    """`half_life`: the steps in which it halves."""

    def build(self, groups: ParameterGroups) -> Optimizer:
        """Each group has its `params`, and their `lr` and `weight_decay`."""
        raise NotImplementedError

    def group_flags(self, name: str, parameter: Tensor) -> tuple[str, ...]:
        """Keys that are true in this parameter's group."""
        return ()


class MomentsConfig(OptimizerConfig):
    """The keys of an optimizer that keeps running means of the gradient and of its square."""

    state_slots = frozenset({"exp_avg", "exp_avg_sq"})

    betas: tuple[Fraction, Fraction] = (0.9, 0.98)
    """Decay rates of the two moments. RMSprop keeps only the second."""
    eps: Positive = 1e-8
    """Added to the root of the second moment."""


def can_fuse(groups: ParameterGroups) -> bool:
    """Whether torch has fused AdamW for their device."""
    return groups[0]["params"][0].device.type in ("cpu", "cuda")


def gate_of(optimizer: Optimizer, gradients: list[Tensor]) -> Any:
    """1, or a tensor that is 0 in a step to be skipped, in which `gradients` are made 0 too."""
    found_inf = getattr(optimizer, "found_inf", None)
    if found_inf is None:
        return 1
    is_bad = found_inf.bool()
    for gradient in gradients:
        gradient.masked_fill_(is_bad, 0)
    return 1 - found_inf


def count_step(states: list[dict[str, Any]], gate: Any, device: torch.device) -> Tensor:
    """This step's number for each of the states, from 1. If it is skipped, they do not count it."""
    for state in states:
        if "step" not in state:
            state["step"] = torch.zeros((), device=device)
        state["step"] = state["step"].to(device)  # torch loads it onto the host
    counts = [state["step"] for state in states]
    before = torch.stack(counts)
    torch._foreach_copy_(counts, (before + gate).unbind())
    return before + 1


def batches_of_one_shape(parameters: list[Tensor]) -> Iterator[list[Tensor]]:
    """Of those that have a gradient. Each batch is small enough to be stacked."""
    by_shape: dict[torch.Size, list[Tensor]] = {}
    for parameter in parameters:
        if parameter.grad is not None and parameter.numel():
            by_shape.setdefault(parameter.shape, []).append(parameter)
    for shape, alike in by_shape.items():
        count = max(_VALUES_AT_A_TIME // shape.numel(), 1)
        for start in range(0, len(alike), count):
            yield alike[start : start + count]


def build_optimizer(config: OptimizerConfig, model: nn.Module) -> Optimizer:
    groups: dict[tuple[float, float, tuple[str, ...], Any], list[Tensor]] = {}
    for name, parameter in model.named_parameters():
        if not parameter.requires_grad:
            continue
        decay = config.weight_decay if parameter.dim() > 1 or config.decay_vectors else 0.0
        factor = next((x for pattern, x in config.lr_factors if re.match(pattern, name)), 1.0)
        flags = config.group_flags(name, parameter)
        # A fused kernel takes the tensors of one device mesh only.
        groups.setdefault((decay, factor, flags, mesh_of(parameter)), []).append(parameter)
    return config.build(
        [
            {
                "params": members,
                "lr": factor * config.lr,
                "weight_decay": decay,
                "lr_factor": factor,
                **dict.fromkeys(flags, True),
            }
            for (decay, factor, flags, _), members in groups.items()
        ]
    )
