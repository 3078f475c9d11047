"""What the heads' searches have in common."""

from collections.abc import Sequence
from typing import Annotated, NamedTuple, Protocol

from pydantic import Field
from torch import Tensor

from elocute.config.marks import Needs
from elocute.config.section import Amount, OneOrMore, Positive, Section, Size

HASH_FACTOR = 6364136223846793005  # int64 wraps around


class DecodeConfig(Section):
    """The keys under `decode`."""

    head: str | None = None
    """Which head decodes, such as an auxiliary `ctc`. If null, `model.head`."""
    max_tokens: Size | None = None
    """Decoding ends after this many tokens of an utterance."""
    beam: Annotated[int, Field(ge=1, le=256)] = 1
    """Hypotheses kept by the search. 1 is greedy."""
    hot_words: Annotated[list[str], OneOrMore] = []
    """Words and phrases that a search favours. One may end in its own bonus: `marie :3`."""
    hot_word_bonus: Annotated[Amount, Needs("hot_words")] = 2.0
    """Log-probability added for each of their tokens."""
    whole_seconds: Positive = 40
    """Longer audio is cut at its pauses, and decoded segment by segment."""
    segment_seconds: Annotated[Positive, Field(ge=1)] = 15
    """The longest such segment."""
    vad: bool = True
    """A voice activity detector finds those pauses, and what is not speech is left out. If false,
    loudness finds them."""
    language: str | None = None
    """What is spoken, as Whisper's code (`fr`) or MMS's (`fra`). If null, Whisper takes
    `model.head.language`, or else detects it."""
    translate: bool = False
    """Whisper writes English, whatever is spoken."""
    prompt: str | None = None
    """Text that Whisper takes as having come just before. It suggests names and a style."""
    guards: bool = True
    """An attention head writes nothing where nobody speaks, decodes a clip again in halves where it
    repeats itself, and hears a much quieter speaker amplified."""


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
