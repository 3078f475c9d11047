"""Rows of tokens, and batches of them with no padding."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from elocute.classification.classes import NO_LABEL
from elocute.nn.static_shapes import by_rows, static_rows, static_size

_NONE = np.zeros(0, np.int64)


class Row(NamedTuple):
    ids: np.ndarray
    types: np.ndarray
    target_positions: np.ndarray = _NONE  # of the tokens at which something is predicted
    targets: np.ndarray = _NONE
    label: int = NO_LABEL  # of the whole row
    name: str = ""  # for messages

    def predicting(self, positions: np.ndarray, targets: np.ndarray | None = None) -> "Row":
        """With targets at these positions. For inference, any will do."""
        targets = positions if targets is None else targets
        return self._replace(target_positions=positions, targets=targets)


def plain_row(ids: Sequence[int]) -> Row:
    """Of one text, with nothing to predict yet."""
    return Row(np.array(ids, np.int64), np.zeros(len(ids), np.int64))


class TokenBatch(NamedTuple):
    """N tokens, from B rows of at most L, laid end to end.

    Without `to_rows` and `from_rows`, they are padded rows instead, and [N] stands for [B, L].
    """

    ids: Tensor  # [N]
    types: Tensor
    positions: Tensor
    to_rows: Tensor | None  # [B, L]: the token at each place; at padding, any token
    from_rows: Tensor | None  # [N]: each token's place in B * L
    attention_mask: Tensor | None  # [B, L]; None if no row is short
    selected: Tensor  # [M + B]: the tokens to predict, and then each row's first
    targets: Tensor  # [M]
    labels: Tensor  # [B]
    edges: Tensor | None  # int32 [B + 1]: where each row starts, and the last one ends

    def in_rows(self, tokens: Tensor) -> Tensor:
        """[N, ...] -> [B, L, ...], with anything at padding."""
        return tokens if self.to_rows is None else tokens[self.to_rows]

    def to(self, device: torch.device) -> "TokenBatch":
        return TokenBatch._make(x if x is None else by_rows(x, device) for x in self)


def _joined(rows: Sequence[Row], field: str) -> np.ndarray:
    return np.concatenate([getattr(row, field) for row in rows]).astype(np.int64)


def _places(rows: Sequence[Row], starts: np.ndarray) -> np.ndarray:
    return np.concatenate(
        [row.target_positions + start for row, start in zip(rows, starts, strict=False)]
    )


def _as_packed(*arrays: np.ndarray | None) -> TokenBatch:
    return TokenBatch._make(x if x is None else torch.from_numpy(x) for x in arrays)


def pack(rows: Sequence[Row]) -> TokenBatch:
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


def pad_statically(rows: Sequence[Row], chips: int) -> TokenBatch:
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
