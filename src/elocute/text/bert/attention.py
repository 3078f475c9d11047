"""What the layers of the BERT family have in common."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from elocute.nn.layers import has_quick_dropout, quick_dropout
from elocute.nn.packing import flash_attention

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "gelu": functional.gelu,
    "gelu_tanh": functools.partial(functional.gelu, approximate="tanh"),
    "relu": functional.relu,
}


class Rows(NamedTuple):
    """How tokens [N, width] form rows. The fields are those of `TokenBatch`."""

    to_rows: Tensor | None  # None: they are rows already, [B, L, width]
    from_rows: Tensor | None
    attention_mask: Tensor | None
    edges: Tensor | None = None  # if given, the flash kernel takes the tokens as they lie


def _attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, dropout: float
) -> Tensor:
    """With dropout a CPU has no fused kernel, and these steps are quicker than torch's own."""
    if not (dropout and has_quick_dropout(query)):
        return functional.scaled_dot_product_attention(query, key, value, mask, dropout)
    scores = (query @ key.mT).float().mul_(query.shape[-1] ** -0.5)
    if mask is not None:
        scores += torch.where(mask, 0.0, torch.finfo(scores.dtype).min)
    return quick_dropout(scores.softmax(-1).to(value.dtype), dropout) @ value


def _attended_in_rows(
    inputs: list[Tensor], rows: Rows, selected: Tensor | None, dropout: float
) -> Tensor:
    if rows.to_rows is not None:
        tokens, shape = rows.to_rows.flatten(), rows.to_rows.shape
        inputs = [x.index_select(0, tokens).unflatten(0, shape) for x in inputs]
    query, key, value = (x.transpose(1, 2) for x in inputs)
    mask = None if rows.attention_mask is None else rows.attention_mask[:, None, None, :]
    attended = _attention(query, key, value, mask, dropout).transpose(1, 2).flatten(2)
    if rows.from_rows is None:
        return attended
    places = rows.from_rows if selected is None else rows.from_rows[selected]
    return attended.flatten(0, 1).index_select(0, places)


def select(x: Tensor, selected: Tensor | None) -> Tensor:
    return x if selected is None else x.index_select(0, selected)


def attend(
    projected: Sequence[Tensor],
    head_width: int,
    rows: Rows,
    selected: Tensor | None,
    dropout: float,
) -> Tensor:
    """Queries, keys and values -> what each selected token has gathered from its row."""
    # The number of heads is inferred, since tensor parallelism leaves only some here.
    inputs = [x.reshape(*x.shape[:-1], -1, head_width) for x in projected]
    if rows.edges is None or rows.to_rows is None:
        return _attended_in_rows(inputs, rows, selected, dropout)
    edges, longest = (rows.edges, rows.edges), (rows.to_rows.shape[1],) * 2
    return select(flash_attention(inputs, edges, longest, dropout=dropout).flatten(1), selected)
