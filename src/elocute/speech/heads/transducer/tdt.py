"""The token-and-duration transducer (Xu et al., 2023), which also says how far to move on."""

from collections.abc import Sequence
from typing import Annotated, Any

import torch
from pydantic import Field, field_validator
from torch import Tensor

from elocute.config.marks import FREE, Needs
from elocute.config.section import Amount, Probability, Size, nested
from elocute.data.targets import Targets
from elocute.data.tokenizers.base import Tokenizer
from elocute.nn.layers import dropout_rate
from elocute.speech.heads.base import Head, HeadOutput, log_prior
from elocute.speech.heads.graphs import SherpaModel
from elocute.speech.heads.transducer import nemo_graphs
from elocute.speech.heads.transducer.base import (
    BaseTransducer,
    BaseTransducerConfig,
    FusedLossConfig,
)
from elocute.speech.heads.transducer.greedy import JumpingSearch
from elocute.speech.model import SpeechModel
from elocute.speech.search.base import Search
from elocute.speech.search.fusion import Fusion
from elocute.speech.search.options import DecodeConfig


class TdtLossConfig(FusedLossConfig):
    sigma: Amount = 0.02
    """In training, each symbol costs this much more, which favours long durations."""
    omega: Annotated[Probability, Needs("model.dropout")] = 0.0
    """How often a micro-batch trains with the ordinary transducer's loss instead."""


class TdtConfig(BaseTransducerConfig):
    loss: TdtLossConfig = nested()
    max_symbols_per_frame: Annotated[Size, FREE] = 10
    """Decoding moves on after this many tokens."""
    durations: list[Annotated[int, Field(ge=0, le=64)]] = [0, 1, 2, 3, 4]
    """The numbers of frames that a symbol may take."""

    @field_validator("durations")
    @classmethod
    def _reach_every_frame(cls, durations: list[int]) -> list[int]:
        if 1 not in durations or durations != sorted(set(durations)):
            raise ValueError("they must rise, and include 1 so that any length can be reached")
        return durations

    def build(self, width: int, tokenizer: Tokenizer, dropout: float) -> Head:
        return Tdt(self, width, tokenizer, dropout)


class Tdt(BaseTransducer):
    config: TdtConfig
    title = "TDT"
    token_rows = ("predictor.embedding", "joiner.output")

    def __init__(self, config: TdtConfig, width: int, tokenizer: Tokenizer, dropout: float) -> None:
        super().__init__(config, width, tokenizer, dropout, config.durations)
        self._omega = dropout_rate(dropout, config.loss.omega)

    def _lattice_options(self) -> dict[str, Any]:
        return {"durations": self.durations}

    def losses(self, frames: Tensor, lengths: Tensor, targets: Targets) -> HeadOutput:
        from elocute.loss import tdt_loss  # transcribing does without it

        losses = tdt_loss(
            *self._joiner_inputs(frames, self.predict(targets.tokens)),
            targets.tokens,
            lengths,
            targets.lengths,
            sigma=self.config.loss.sigma if self.training else 0.0,
            omega=self._omega if self.training else 0.0,
            skip_forward=self.config.loss.skip_forward,
            **self._loss_options(),
        )
        return HeadOutput({self.kind: losses})

    def frames_needed(self, tokens: Sequence[int]) -> int:
        return 1 if 0 in self.durations else len(tokens) + 1  # the last symbol is a blank

    @torch.no_grad()
    def start_from_prior(self, token_counts: Tensor, frames: int) -> None:
        bias = self.joiner.output.bias.zero_()
        bias[: len(token_counts)] = log_prior(token_counts, frames // max(self.durations))

    def start_search(
        self, batch: int, config: DecodeConfig, fusion: Fusion | None = None
    ) -> Search:
        return JumpingSearch(self._networks(), config, batch, fusion)

    def sherpa_model(self, model: SpeechModel, streaming: bool) -> SherpaModel:
        return nemo_graphs.sherpa_model(model, self._networks())

    def export_facts(self) -> dict[str, Any]:
        return super().export_facts() | {"durations": self.durations}
