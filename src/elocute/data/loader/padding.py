"""Rows of different lengths -> one tensor."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

_ARRAY_TYPES = {torch.float32: np.float32, torch.int64: np.int64}


def pad(rows: Sequence[np.ndarray | list[int]], dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """The rows with zeros after them, and their lengths."""
    padded = np.zeros((len(rows), max(map(len, rows), default=0)), _ARRAY_TYPES[dtype])
    for place, row in zip(padded, rows, strict=True):
        place[: len(row)] = row
    return torch.from_numpy(padded), torch.tensor([len(row) for row in rows], dtype=torch.int64)
