"""What the head asks of a family's decoder. Tokens here are rows of its embedding."""

from collections.abc import Sequence
from typing import Protocol

from torch import Tensor, nn

from elocute.runtime.errors import ElocuteError
from elocute.speech.heads.autoregressive.prompt import PromptFormat
from elocute.speech.model import SpeechModel
from elocute.task.graph import Graph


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

    def align(
        self, prompt: list[int], tokens: list[int], frames: Tensor, heard: int
    ) -> tuple[list[int], Tensor] | None:
        """If it can tell: the first frame of each token and of the end, and the states before."""
        return None

    def graphs(self, model: SpeechModel, prompt_format: PromptFormat) -> list[Graph]:
        raise ElocuteError("this decoder has no graphs to export")
