"""What the exports of text models have in common."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from elocute.nn.layers import length_mask
from elocute.task.graph import Axes, sample_lengths
from elocute.text.data.wordpiece import VOCABULARY_FILE, Vocabulary

ROW_AXES: Axes = {0: "batch", 1: "tokens"}
ROW_INPUTS = dict.fromkeys(("input_ids", "attention_mask"), ROW_AXES)
PAIR_INPUTS = dict.fromkeys(("input_ids", "token_type_ids", "attention_mask"), ROW_AXES)


def sample_rows(model: Any, batch: int, length: int) -> tuple[Tensor, Tensor]:
    """Token ids and their attention mask, to try an export on."""
    length = min(length, model.max_length)
    mask = length_mask(sample_lengths(batch, length), length)
    return torch.randint(len(model.vocabulary), (batch, length)), mask.long()


def sample_pairs(model: Any, batch: int, length: int) -> tuple[Tensor, Tensor, Tensor]:
    """The same, with sentence types between the two."""
    ids, mask = sample_rows(model, batch, length)
    return ids, torch.randint_like(ids, model.bert.config.types), mask


def write_vocabulary_files(model: Any, folder: Path) -> dict[str, Any]:
    """Returns what `export.json` should say of how a row is made."""
    vocabulary = model.vocabulary
    facts = {"lowercase": vocabulary.lowercase, "max_length": model.max_length}
    if not isinstance(vocabulary, Vocabulary):
        (folder / VOCABULARY_FILE).write_bytes(vocabulary.to_bytes())
        return facts | {"word_pattern": vocabulary.pattern.pattern}
    if vocabulary.is_wordpiece:
        (folder / VOCABULARY_FILE).write_bytes(vocabulary.to_bytes())
    vocabulary.standalone().save(str(folder / "tokenizer.json"))
    return facts | {"strip_accents": vocabulary.lowercase and not vocabulary.keeps_marks}
