"""Rows of tokens, and batches of them with no padding."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from elocute.classification.classes import NO_LABEL
from elocute.nn.static_shapes import by_rows, static_rows, static_size


class Row(NamedTuple):
    name: str
    ids: np.ndarray
    types: np.ndarray
    places: np.ndarray  # of the tokens to predict
    targets: np.ndarray
    label: int = NO_LABEL


def plain_row(name: str, ids: Sequence[int], label: int = NO_LABEL) -> Row:
    nothing = np.zeros(0, np.int64)
    return Row(name, np.array(ids, np.int64), np.zeros(len(ids), np.int64), nothing, nothing, label)


class Packed(NamedTuple):
    """N tokens, from B rows of at most L, laid end to end.

    Without `to_rows` and `from_rows`, they are padded rows instead, and [N] stands for [B, L].
    """

    ids: Tensor  # [N]
    types: Tensor
    positions: Tensor
    to_rows: Tensor | None  # [B, L]: the token at each place; at padding, any token
    from_rows: Tensor | None  # [N]: each token's place in B * L
    attention_mask: Tensor | None  # [B, L]; None if no row is short
    wanted: Tensor  # [M + B]: the tokens to predict, and then each row's first
    targets: Tensor  # [M]
    labels: Tensor  # [B]
    edges: Tensor | None  # int32 [B + 1]: where each row starts, and the last one ends

    def to(self, device: torch.device) -> "Packed":
        return Packed._make(x if x is None else by_rows(x, device) for x in self)


def _joined(rows: Sequence[Row], field: str) -> np.ndarray:
    return np.concatenate([getattr(row, field) for row in rows]).astype(np.int64)


def _places(rows: Sequence[Row], starts: np.ndarray) -> np.ndarray:
    return np.concatenate([row.places + start for row, start in zip(rows, starts, strict=False)])


def _as_packed(*arrays: np.ndarray | None) -> Packed:
    return Packed._make(x if x is None else torch.from_numpy(x) for x in arrays)


def pack(rows: Sequence[Row]) -> Packed:
    lengths = np.array([len(row.ids) for row in rows])
    starts = lengths.cumsum() - lengths
    columns = np.arange(lengths.max())
    attention_mask = columns < lengths[:, None]
    real = np.flatnonzero(attention_mask)
    return _as_packed(
        _joined(rows, "ids"),
        _joined(rows, "types"),
        real % len(columns),
        starts[:, None] + columns * attention_mask,
        real,
        None if attention_mask.all() else attention_mask,
        np.concatenate([_places(rows, starts), starts]).astype(np.int64),
        _joined(rows, "targets"),
        np.array([row.label for row in rows], np.int64),
        np.append(starts, len(real)).astype(np.int32),
    )


def pad_statically(rows: Sequence[Row], chips: int) -> Packed:
    """For a compiler: tokens stay in rows, and every size is rounded up by unlabelled filler."""

    def filled(values: Sequence[int] | np.ndarray, size: int, filler: int) -> np.ndarray:
        return np.concatenate([values, np.full(size - len(values), filler)]).astype(np.int64)

    count = static_rows(len(rows), chips)
    lengths = filled([len(row.ids) for row in rows], count, 1)
    columns = np.arange(static_size(int(lengths.max())))
    attention_mask = columns < lengths[:, None]

    def in_rows(field: str) -> np.ndarray:
        table = np.zeros(attention_mask.shape, np.int64)
        table[attention_mask] = filled(_joined(rows, field), lengths.sum(), 0)
        return table

    starts = np.arange(count) * len(columns)
    places = _places(rows, starts)
    masked = static_rows(len(places), chips, least=8) if len(places) else 0
    return _as_packed(
        in_rows("ids"),
        in_rows("types"),
        columns * attention_mask,
        None,
        None,
        attention_mask,
        np.concatenate([filled(places, masked, 0), starts]),
        filled(_joined(rows, "targets"), masked, NO_LABEL),
        filled([row.label for row in rows], count, NO_LABEL),
        None,
    )
