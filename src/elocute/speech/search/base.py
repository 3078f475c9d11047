"""What the heads' searches have in common."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

from torch import Tensor

HASH_FACTOR = 6364136223846793005  # int64 wraps around


class Hypothesis(NamedTuple):
    """What a search has made of one utterance."""

    tokens: list[int]
    frames: list[int]
    """The encoder frame at which each token was emitted."""
    score: float | None = None
    """Its log-probability, if the search sums one."""
    language: str | None = None
    """What is spoken, if the head can tell."""
    ends: Sequence[int] = ()
    """The frame at which each token's sound ends, if the head can tell."""
    log_probs: Sequence[float] = ()
    """Of each token after those before it, and then of the end, if the head can tell."""
    no_speech: float = 0.0
    """The probability that nobody speaks, if the head can tell."""
    mean_log_prob: float = 0.0
    """Of its tokens and its end, for the guards of a head that may invent text."""
    may_loop: bool = False
    """It repeats itself, or never ended. The speaker may have, or the head may be stuck."""


class Search(Protocol):
    """A greedy search over a batch, which is given its frames whole or chunk by chunk."""

    def advance(self, frames: Tensor, lengths: Tensor, /) -> list[Hypothesis]:
        """Each utterance's hypothesis so far."""


def extended_digest(digest: Tensor, token: Tensor) -> Tensor:
    """The hash of a sequence of tokens after one more, by which beams find equal hypotheses."""
    return digest * HASH_FACTOR + token
