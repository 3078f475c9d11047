"""Rows of tokens, and batches of them with no padding."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

NO_LABEL = -1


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
    """N tokens, from B rows of at most L, laid end to end."""

    ids: Tensor  # [N]
    types: Tensor
    positions: Tensor
    to_rows: Tensor  # [B, L]: the token at each place; at padding, any token
    from_rows: Tensor  # [N]: each token's place in B * L
    attention_mask: Tensor | None  # [B, L]; None if no row is short
    wanted: Tensor  # [M + B]: the tokens to predict, and then each row's first
    targets: Tensor  # [M]
    labels: Tensor  # [B]

    def to(self, device: torch.device) -> "Packed":
        return Packed._make(x if x is None else x.to(device, non_blocking=True) for x in self)


def _rounded(size: int) -> int:
    """Up to the next of 8, 12, 16, 24, 32, 48, ..."""
    power = 1 << max(size - 1, 7).bit_length()
    return power * 3 // 4 if 8 < size <= power * 3 // 4 else power


def pack(rows: Sequence[Row], few_shapes: bool = False) -> Packed:
    """With `few_shapes`, sizes are rounded up for a compiler, by filler that has no label."""

    def filled(values: np.ndarray, filler: int = 0) -> np.ndarray:
        extra = _rounded(len(values)) - len(values) if few_shapes else 0
        return np.concatenate([values, np.full(extra, filler)]).astype(np.int64)

    row_lengths = np.array([len(row.ids) for row in rows])
    row_starts = row_lengths.cumsum() - row_lengths
    lengths = filled(row_lengths, 1)
    starts = filled(row_starts)
    columns = np.arange(_rounded(int(lengths.max())) if few_shapes else lengths.max())
    attention_mask = columns < lengths[:, None]
    real = np.flatnonzero(attention_mask[: len(rows)])
    places = np.concatenate(
        [row.places + start for row, start in zip(rows, row_starts, strict=True)]
    )
    ids, types, targets = (
        np.concatenate([getattr(r, x) for r in rows]) for x in ("ids", "types", "targets")
    )
    arrays = (
        *map(filled, (ids, types, real % len(columns))),
        starts[:, None] + columns * attention_mask,
        filled(real),
        None if attention_mask.all() and not few_shapes else attention_mask,
        np.concatenate([filled(places), starts]),
        filled(targets, NO_LABEL),
        filled(np.array([row.label for row in rows]), NO_LABEL),
    )
    return Packed._make(x if x is None else torch.from_numpy(x) for x in arrays)
