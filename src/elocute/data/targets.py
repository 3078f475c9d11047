"""What a recogniser is to write for an utterance: tokens, in a language, for a task."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from elocute.runtime.devices import upload


class Conditioning(NamedTuple):
    """What a decoder is told of one utterance, in training or in a search."""

    language: str | None = None
    """If None, the model's own, or else the one that it detects."""
    translate: bool = False
    """The text is English, whatever is spoken."""
    prompt: str | None = None
    """Text that is taken as having come just before."""


class Span(NamedTuple):
    """Where some of a transcript's tokens are spoken, in seconds."""

    start: float
    end: float | None  # None if the audio ends first
    tokens: int


class Omissions(NamedTuple):
    """What a transcript did not show, so that its tokens only guess at it."""

    case: bool = False
    marks: bool = False


class Targets(NamedTuple):
    """What a head is taught for a batch."""

    tokens: Tensor
    """[B, U], padded with blank."""
    lengths: Tensor
    """[B]."""
    conditioning: Sequence[Conditioning]
    """Each utterance's `language`, `translate` and `prompt`."""
    spans: Sequence[Sequence[Span]]
    """Each utterance's timestamps, if it is to be written with them."""
    omissions: Sequence[Omissions] = ()  # for each utterance, in training

    @staticmethod
    def of_tokens(tokens: Tensor, lengths: Tensor) -> "Targets":
        return Targets(tokens, lengths, [Conditioning()] * len(tokens), [()] * len(tokens))

    @staticmethod
    def of_texts(texts: Sequence[list[int]]) -> "Targets":
        tokens = pad_sequence([torch.tensor(x, dtype=torch.int64) for x in texts], batch_first=True)
        return Targets.of_tokens(tokens, torch.tensor([len(x) for x in texts]))

    def to(self, device: torch.device) -> "Targets":
        tokens, lengths = upload(self.tokens, device), upload(self.lengths, device)
        return self._replace(tokens=tokens, lengths=lengths)

    def token_lists(self) -> list[list[int]]:
        rows = zip(self.tokens.tolist(), self.lengths.tolist(), strict=True)
        return [tokens[:length] for tokens, length in rows]
