"""The training text's token counts: a first bias for the model, and a baseline to beat."""

import json
from pathlib import Path
from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from elocute.config.section import Count
from elocute.io.files import read_stored, write_atomically

_COUNTS_FILE = "token_counts.json"


def save_token_counts(counts: np.ndarray, folder: Path) -> None:
    write_atomically(folder / _COUNTS_FILE, json.dumps(counts.tolist()))


def saved_unigram(folder: Path, tokens: int) -> Tensor | None:
    """Log-probabilities from the training text, with one added to each count."""
    if not (folder / _COUNTS_FILE).exists():
        return None
    shape = Annotated[list[Count], Field(min_length=tokens, max_length=tokens)]
    counts = torch.tensor(read_stored(folder / _COUNTS_FILE, shape), dtype=torch.float64) + 1
    return (counts / counts.sum()).log()
