"""What the exports of text models have in common."""

from pathlib import Path
from typing import Any

import tokenizers
import torch
from torch import Tensor

from elocute.data.text.wordpiece import VOCABULARY_FILE, Vocabulary
from elocute.layers import length_mask
from elocute.task.graph import Axes, sample_lengths

ROW_AXES: Axes = {0: "batch", 1: "tokens"}


def sample_rows(model: Any, batch: int, length: int) -> tuple[Tensor, Tensor]:
    """Token ids and their attention mask, to try an export on."""
    length = min(length, model.max_length)
    mask = length_mask(sample_lengths(batch, length), length)
    return torch.randint(len(model.vocabulary), (batch, length)), mask.long()


def _write_wordpiece(vocabulary: Vocabulary, path: Path) -> None:
    """For the `tokenizers` library, in any of its languages."""
    tokenizer = tokenizers.Tokenizer.from_str(vocabulary.tokenizer.to_str())
    ends = ((vocabulary.tokens[id_], id_) for id_ in (vocabulary.separator, vocabulary.start))
    tokenizer.post_processor = tokenizers.processors.BertProcessing(*ends)
    tokenizer.decoder = tokenizers.decoders.WordPiece()
    tokenizer.add_special_tokens([vocabulary.tokens[id_] for id_ in vocabulary.specials])
    tokenizer.save(str(path))


def write_vocabulary_files(model: Any, folder: Path) -> dict[str, Any]:
    """Returns what `export.json` should say of how a row is made."""
    vocabulary = model.vocabulary
    facts = {"lowercase": vocabulary.lowercase, "max_length": model.max_length}
    (folder / VOCABULARY_FILE).write_bytes(vocabulary.to_bytes())
    if not isinstance(vocabulary, Vocabulary):
        return facts | {"word_pattern": vocabulary.pattern.pattern}
    _write_wordpiece(vocabulary, folder / "tokenizer.json")
    return facts | {"strip_accents": vocabulary.lowercase and not vocabulary.keeps_marks}
