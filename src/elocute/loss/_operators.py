"""The fused loss as torch operators, which autograd and `torch.compile` treat as opaque.

They join three steps that every backend supplies (`_types.Backend`): score a list of nodes, sum the
paths, and backpropagate through a list of nodes. Padding, the pruned band and skipping only change
which nodes are in the list, so the joiner's kernels know nothing of them. TDT adds a few outputs to
the joiner, and has a sum over paths of its own.

An alignment crosses each anti-diagonal once (each frame, with `one_per_frame`), so the occupancies
on a diagonal sum to 1. A diagonal has at most min(T, U + 1) nodes. So those below skip_tolerance /
min(T, U + 1), which get no gradient, hold less than `skip_tolerance` of it. TDT's paths jump over
diagonals, so its floor is also divided by one more than the longest duration. The gradient of a
node's logits has an L1 norm of at most twice its occupancy.
"""

from typing import Any

import torch
from torch import Tensor

from elocute.loss._backends import backend_of
from elocute.loss._lattice import Band
from elocute.loss._opaque import operator
from elocute.loss._paths import RULES_SCHEMA, PathRules, gradient_weights
from elocute.loss._skipping import sum_all, sum_scored
from elocute.loss._types import Arcs, Joiner, result_dtype

JOINER_SCHEMA = (
    "Tensor enc, Tensor pred, Tensor weight, Tensor bias, Tensor labels, Tensor seeds, "
    "int blank, bool tanh, float dropout, int duration_rows, Tensor frames, Tensor lengths"
)
_JOINER_SIZE = len(Joiner._fields)
_JOINER_TENSORS = 6


def split_joiner(arguments: tuple[Any, ...]) -> tuple[Joiner, tuple[Any, ...]]:
    """Splits off the arguments that make the joiner."""
    tensors = (tensor.detach().contiguous() for tensor in arguments[:_JOINER_TENSORS])
    joiner = Joiner._make([*tensors, *arguments[_JOINER_TENSORS:_JOINER_SIZE]])
    return joiner, arguments[_JOINER_SIZE:]


def no_autocast(tensor: Tensor) -> torch.autocast:
    return torch.autocast(tensor.device.type, enabled=False)


@operator(
    f"({JOINER_SCHEMA}, Tensor? first_rows, Tensor? band_heights, bool may_skip, {RULES_SCHEMA})"
    " -> (Tensor, Tensor, Tensor, Tensor, Tensor)"
)
def joiner_losses(*arguments: Any) -> tuple[Tensor, ...]:
    """Each utterance's loss, then what the backward pass needs of each node."""
    joiner, (frames, lengths, first_rows, heights, may_skip, *options) = split_joiner(arguments)
    backend = backend_of(joiner)
    rules = PathRules(*options)
    with no_autocast(joiner.enc):
        lattice = joiner.lattice(frames, lengths)
        if first_rows is None:
            sums = sum_all(backend, joiner, lattice, rules, may_skip)
        else:
            nodes = lattice.nodes_in(Band(first_rows, heights))
            sums = sum_scored(backend, joiner, lattice, rules, nodes)
        arcs = gradient_weights(sums.arcs, lattice, rules)
        by_duration = arcs.durations
        if by_duration is None:  # an operator's outputs must be tensors
            by_duration = arcs.blank.new_empty(lattice.size, 0)
        return sums.losses, sums.scores.norm, *arcs.of_tokens, by_duration


@joiner_losses.register_fake
def _(*arguments: Any) -> tuple[Tensor, ...]:
    joiner = Joiner._make(arguments[:_JOINER_SIZE])
    nodes = torch.library.get_ctx().new_dynamic_size()
    shapes = len(joiner.enc), nodes, nodes, nodes, (nodes, joiner.duration_rows)
    return tuple(joiner.enc.new_empty(shape, dtype=result_dtype(joiner.enc)) for shape in shapes)


@operator(
    f"({JOINER_SCHEMA}, Tensor norm, Tensor blank_arcs, Tensor label_arcs, Tensor by_duration, "
    "Tensor scales) -> (Tensor, Tensor, Tensor, Tensor)"
)
def _joiner_gradients(*arguments: Any) -> tuple[Tensor, ...]:
    joiner, (frames, lengths, norm, blanks, labels, by_duration, scales) = split_joiner(arguments)
    arcs = Arcs(blanks, labels, by_duration if joiner.duration_rows else None)
    with no_autocast(joiner.enc):
        lattice = joiner.lattice(frames, lengths)
        # The kernels see weights of at most 1, whatever a gradient scaler has multiplied in.
        gain = scales.abs().max().clamp_min(torch.finfo(scales.dtype).tiny)
        arcs = arcs.scaled(lattice.spread(scales / gain))
        return tuple(backend_of(joiner).backpropagate(joiner, lattice, norm, arcs, gain))


@_joiner_gradients.register_fake
def _(*arguments: Any) -> tuple[Tensor, ...]:
    return tuple(x.new_empty(x.shape, dtype=result_dtype(x)) for x in arguments[:4])


def _save_nodes(ctx: Any, inputs: tuple[Any, ...], per_node: tuple[Tensor, ...]) -> None:
    frames, lengths = inputs[_JOINER_SIZE : _JOINER_SIZE + 2]
    ctx.save_for_backward(*inputs[:_JOINER_TENSORS], frames, lengths, *per_node)
    ctx.options = inputs[_JOINER_TENSORS:_JOINER_SIZE]


def _recompute(ctx: Any, scales: Tensor) -> tuple[Tensor, ...]:
    saved = ctx.saved_tensors
    return _joiner_gradients(
        *saved[:_JOINER_TENSORS], *ctx.options, *saved[_JOINER_TENSORS:], scales
    )


joiner_losses.register_autograd(_recompute, _save_nodes)
