"""The tokens around a transcript. Ids here are the decoder's rows, and not the tokenizer's."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from elocute.data.targets import Conditioning, Span
from elocute.data.tokenizers.base import BLANK, Tokenizer

IGNORE_INDEX = -100


class TeacherForcing(NamedTuple):
    """What the decoder is given, and what it should answer at each position."""

    inputs: list[int]
    labels: list[int]


class PromptFormat:
    """For a vocabulary of our own: blank starts a transcript, and ends it.

    A family's tokenizer has a subclass, which `PROMPT_FORMATS` lists under the tokenizer's kind.
    """

    offset = 0  # a token's id, less its row
    start = end = BLANK
    window_seconds = math.inf  # if finite, training lays some utterances out in such windows
    languages: Sequence[str] = ()
    language_rows: Sequence[int] = ()

    def __init__(self, tokenizer: Tokenizer, positions: int) -> None:
        self.tokenizer = tokenizer
        self.positions = positions
        self.rows = len(tokenizer) - self.offset
        self.written_rows = self.rows  # the rest are never text, nor its end
        self.suppressed = [tokenizer.unknown] if tokenizer.unknown else []
        self.suppressed_first: list[int] = []  # more rows, that no transcript starts with

    def suppressed_despite(self, hot_words: Sequence[str]) -> list[int]:
        return self.suppressed

    def check(self, language: str | None, translate: bool) -> None:
        """For a format that has `languages`: raises if it cannot do as is asked."""

    def detect(self, logits: Tensor) -> tuple[list[str], list[float]]:
        """Likewise: each row's language and no-speech probability, from the logits of `start`."""
        raise NotImplementedError

    def prompt(self, conditioning: Conditioning) -> list[int]:
        return [self.start]

    def teacher_forcing(
        self, tokens: list[int], spans: Sequence[Span], conditioning: Conditioning
    ) -> TeacherForcing:
        """`tokens` are the tokenizer's."""
        return TeacherForcing([self.start, *tokens], [*tokens, self.end])
