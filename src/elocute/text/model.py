"""What every text model has: a vocabulary, a longest row, and a graph to export."""

from collections.abc import Iterable
from typing import TypeVar

import torch
from torch import Tensor, nn

from elocute.nn.layers import length_mask
from elocute.task.graph import Axes, Graph, sample_lengths
from elocute.text.data.vocabulary import TextVocabulary

ROW_AXES: Axes = {0: "batch", 1: "tokens"}
ROW_INPUTS = dict.fromkeys(("input_ids", "attention_mask"), ROW_AXES)
PAIR_INPUTS = dict.fromkeys(("input_ids", "token_type_ids", "attention_mask"), ROW_AXES)
Item = TypeVar("Item")


def as_list(texts: Iterable[Item]) -> list[Item]:
    """Refuses a bare string, which would be taken for a list of characters."""
    if isinstance(texts, str):
        raise TypeError("give a list of texts, as [text]")
    return list(texts)


class TextModel(nn.Module):
    vocabulary: TextVocabulary
    """`vocabulary.row(text, max_length)` gives the token ids of a text."""
    max_length: int
    """The most tokens in a row."""

    @property
    def device(self) -> torch.device:
        """Where the weights are."""
        return next(self.parameters()).device

    def graph(self) -> Graph:
        """The function that an export holds."""
        raise NotImplementedError

    def sample_rows(self, batch: int, length: int) -> tuple[Tensor, Tensor]:
        """Token ids and their attention mask, to try an export on."""
        length = min(length, self.max_length)
        mask = length_mask(sample_lengths(batch, length), length)
        return torch.randint(len(self.vocabulary), (batch, length)), mask.long()
