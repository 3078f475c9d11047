"""Rows of tokens, batches of them, and attention within each row of a batch."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from elocute.classification.classes import NO_LABEL
from elocute.nn.attention import attention
from elocute.nn.gpu_attention import flash_attention
from elocute.nn.packing import Packing
from elocute.nn.static_shapes import by_rows, static_rows, static_size

_NONE = np.zeros(0, np.int64)


def select(x: Tensor, selected: Tensor | None) -> Tensor:
    return x if selected is None else x.index_select(0, selected)


class RowLayout(NamedTuple):
    """Tokens are padded rows [B, L, ...]; or, with a `packing`, they lie end to end, [N, ...]."""

    mask: Tensor | None  # [B, L]: true at real tokens; None if no row is short
    packing: Packing | None = None
    indices: Tensor | None = None  # [B, L]: into the packed tokens; at padding, any
    uses_flash: bool = False

    def to_rows(self, tokens: Tensor) -> Tensor:
        """Quicker than `Packing.pad`, since it leaves anything in the padding."""
        if self.indices is None:
            return tokens
        return tokens.index_select(0, self.indices.flatten()).unflatten(0, self.indices.shape)

    def attend(
        self, queries: Tensor, keys: Tensor, values: Tensor, head_width: int, dropout: float
    ) -> Tensor:
        # The number of heads is inferred, since tensor parallelism leaves only some here.
        q, k, v = (x.reshape(*x.shape[:-1], -1, head_width) for x in (queries, keys, values))
        if self.uses_flash and self.packing and self.indices is not None:
            edges = self.packing.edges, self.packing.edges
            longest = self.indices.shape[1], self.indices.shape[1]
            attended = flash_attention(q, k, v, edges=edges, longest=longest, dropout=dropout)
            return attended.flatten(1)
        mask = None if self.mask is None else self.mask[:, None, None, :]
        q, k, v = self.to_rows(q), self.to_rows(k), self.to_rows(v)
        attended = attention(q, k, v, mask, dropout=dropout).flatten(2)
        return self.packing.pack(attended) if self.packing else attended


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
    """N tokens from B rows. If the layout is padded, [N] stands for [B, L]."""

    ids: Tensor  # [N]
    types: Tensor
    positions: Tensor
    layout: RowLayout
    selected: Tensor  # [M + B]: the indices of the tokens with targets, then of each row's first
    targets: Tensor  # [M]
    labels: Tensor  # [B]


def _concatenate(rows: Sequence[Row], field: str) -> np.ndarray:
    return np.concatenate([getattr(row, field) for row in rows])


def _target_indices(rows: Sequence[Row], starts: np.ndarray) -> np.ndarray:
    return np.concatenate([row.target_positions + starts[i] for i, row in enumerate(rows)])


def _upload(values: ArrayLike, device: torch.device) -> Tensor:
    return by_rows(torch.from_numpy(np.array(values, np.int64)), device)


def pack(rows: Sequence[Row], device: torch.device) -> TokenBatch:
    """Lays the rows end to end."""
    lengths = np.array([len(row.ids) for row in rows])
    starts = lengths.cumsum() - lengths
    columns = np.arange(lengths.max())
    is_real = columns < lengths[:, None]
    packing = Packing(lengths.tolist(), device)
    mask = None if is_real.all() else by_rows(torch.from_numpy(is_real), device)
    indices = _upload(starts[:, None] + np.where(is_real, columns, 0), device)
    return TokenBatch(
        ids=_upload(_concatenate(rows, "ids"), device),
        types=_upload(_concatenate(rows, "types"), device),
        positions=packing.positions(),
        layout=RowLayout(mask, packing, indices),
        selected=_upload(np.append(_target_indices(rows, starts), starts), device),
        targets=_upload(_concatenate(rows, "targets"), device),
        labels=_upload([row.label for row in rows], device),
    )


def pad_statically(rows: Sequence[Row], device: torch.device, chips: int) -> TokenBatch:
    """For a compiler: tokens stay in rows, and every size is rounded up by unlabelled filler."""

    def fill(values: Sequence[int] | np.ndarray, size: int, filler: int) -> np.ndarray:
        return np.concatenate([values, np.full(size - len(values), filler)]).astype(np.int64)

    count = static_rows(len(rows), chips)
    lengths = fill([len(row.ids) for row in rows], count, 1)
    columns = np.arange(static_size(int(lengths.max())))
    is_real = columns < lengths[:, None]

    def as_table(field: str) -> Tensor:
        table = np.zeros(is_real.shape, np.int64)
        table[is_real] = fill(_concatenate(rows, field), lengths.sum(), 0)
        return _upload(table, device)

    starts = np.arange(count) * len(columns)
    indices = _target_indices(rows, starts)
    targets = static_rows(len(indices), chips, least=8) if len(indices) else 0
    return TokenBatch(
        ids=as_table("ids"),
        types=as_table("types"),
        positions=_upload(np.where(is_real, columns, 0), device),
        layout=RowLayout(by_rows(torch.from_numpy(is_real), device)),
        selected=_upload(np.append(fill(indices, targets, 0), starts), device),
        targets=_upload(fill(_concatenate(rows, "targets"), targets, NO_LABEL), device),
        labels=_upload(fill([row.label for row in rows], count, NO_LABEL), device),
    )
