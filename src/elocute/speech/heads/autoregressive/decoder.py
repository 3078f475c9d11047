"""What the head asks of a family: a prompt format and a decoder.

Tokens here are rows of the decoder's embedding, and not the tokenizer's ids.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple, Protocol

from torch import Tensor, nn

from elocute.data.targets import Conditioning, Span
from elocute.data.tokenizers.base import BLANK, Tokenizer
from elocute.runtime.errors import ElocuteError
from elocute.speech.model import SpeechModel
from elocute.task.graph import Graph

IGNORE_INDEX = -100
SPARE_POSITIONS = 8  # for the tokens before a transcript, and its timestamps
Predict = Callable[[Sequence[list[int]]], Tensor]  # a prompt for each utterance -> the next logits


class TeacherForcing(NamedTuple):
    """What the decoder is given, and what it should answer at each position."""

    inputs: list[int]
    labels: list[int]


class Spoken(NamedTuple):
    """An utterance whose tokens are known."""

    prompt: list[int]
    tokens: list[int]
    frames: Tensor
    heard: int  # of the frames; the rest are padding


class Alignment(NamedTuple):
    """Each has an item for each token, and one for the end."""

    first_frames: list[int]
    states: Tensor  # that predict them


class PromptFormat:
    """For a vocabulary of our own: blank starts a transcript, and ends it.

    A family's tokenizer has a subclass, which `PROMPT_FORMATS` lists under the tokenizer's kind.
    """

    offset = 0  # a token's id, less its row
    start = end = BLANK
    other_ends: Sequence[int] = ()  # a search takes these for `end`
    window_seconds = math.inf  # if finite, training lays some utterances out in such windows
    languages: Sequence[str] = ()
    language_rows: Sequence[int] = ()
    takes_context = False  # `--prompt`; only a format that has `languages` may

    def __init__(self, tokenizer: Tokenizer, positions: int) -> None:
        self.tokenizer = tokenizer
        self.positions = positions
        self.most_tokens = positions - SPARE_POSITIONS
        self.rows = len(tokenizer) - self.offset
        self.written_rows = self.rows  # the rest are never text, nor its end
        self.suppressed = [tokenizer.unknown] if tokenizer.unknown else []
        self.suppressed_first: list[int] = []  # more rows, that no transcript starts with

    def text_of(self, rows: list[int]) -> str:
        return self.tokenizer.decode([row + self.offset for row in rows])

    def suppressed_despite(self, hot_words: Sequence[str]) -> list[int]:
        return self.suppressed

    def check(self, language: str | None, translate: bool) -> None:
        """For a format that has `languages`: raises if it cannot do as is asked."""

    def detect(
        self, predict: Predict, asked: Sequence[Conditioning]
    ) -> tuple[Sequence[str | None], list[float]]:
        """Likewise: each utterance's likeliest language, and its no-speech probability."""
        raise NotImplementedError

    def language_logits(self, predict: Predict, count: int) -> Tensor:
        """Likewise: [count, languages]."""
        raise NotImplementedError

    def language_facts(self) -> dict[str, object]:
        """Likewise: how an export's prompt names each language."""
        return dict(zip(self.languages, self.language_rows, strict=True))

    def room_after(self, prompt: list[int]) -> int:
        """The most tokens that may follow it."""
        return self.positions - len(prompt)

    def prompt(self, conditioning: Conditioning) -> list[int]:
        return [self.start]

    def teacher_forcing(
        self, tokens: list[int], spans: Sequence[Span], conditioning: Conditioning
    ) -> TeacherForcing:
        """`tokens` are the tokenizer's."""
        return TeacherForcing([self.start, *tokens], [*tokens, self.end])


class DecoderState(Protocol):
    """A decoder part-way through a batch. Each utterance has as many hypotheses as the others."""

    def prefill(self, prompts: Sequence[list[int]]) -> Tensor:
        """Starts afresh on a prompt of any length for each utterance. Gives the last states."""

    def step(self, tokens: Tensor) -> Tensor:
        """One more token for each hypothesis, [hypotheses, 1] -> the states after them."""

    def reorder(self, hypotheses: Tensor, utterances: Tensor | None) -> None:
        """Keeps those hypotheses, which may repeat; and those utterances, if some have ended."""


class StepDecoder(nn.Module):
    """Its repeated parts are in `blocks`."""

    blocks: nn.ModuleList

    def teacher_force(
        self, sequences: Sequence[list[int]], frames: Tensor, frame_counts: Sequence[int]
    ) -> Tensor:
        """The state after each token of each sequence, end to end. `frames` are padded."""
        raise NotImplementedError

    def logits(self, states: Tensor, first_rows: int | None = None) -> Tensor:
        """In float32, for all tokens or only the first ones."""
        raise NotImplementedError

    def start(self, frames: Tensor, lengths: Tensor) -> DecoderState:
        """All that a search keeps is in the state, so that threads can share a decoder."""
        raise NotImplementedError

    def align(self, utterances: Sequence[Spoken]) -> Iterable[Alignment]:
        """One for each, or none if it cannot tell."""
        return ()

    def graphs(self, model: SpeechModel, prompt_format: PromptFormat) -> list[Graph]:
        raise ElocuteError("this decoder has no graphs to export")
