"""The transducer head (Graves, 2012), trained by the fused loss."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self, cast

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from elocute.config.marks import FIXED, Needs, among
from elocute.config.section import Positive, Size, nested
from elocute.data.targets import Targets
from elocute.data.tokenizers.base import Tokenizer
from elocute.speech.heads import nemo_contract
from elocute.speech.heads.base import Head, HeadOutput, log_prior
from elocute.speech.heads.graphs import SherpaModel
from elocute.speech.heads.transducer import graphs, nemo_graphs
from elocute.speech.heads.transducer.base import (
    BaseTransducer,
    BaseTransducerConfig,
    FusedLossConfig,
)
from elocute.speech.heads.transducer.greedy import GreedySearch
from elocute.speech.heads.transducer.predictors import StatelessPredictor
from elocute.speech.model import SpeechModel
from elocute.speech.search.base import Search
from elocute.speech.search.fusion import Fusion
from elocute.speech.search.options import DecodeConfig

_IS_PRUNED = among("mode", "pruned")
_SIMPLE_TERM = "cheap"  # the simple joiner's name in logs, as in its parameters


class TransducerLossConfig(FusedLossConfig):
    mode: Annotated[Literal["exact", "pruned"], FIXED] = "exact"
    """`pruned` evaluates the joiner only in a band that a simple joiner finds."""
    band: Annotated[Size, Field(ge=2), _IS_PRUNED] = 5
    """Pruned mode: label positions per frame."""
    simple_weight: Annotated[Positive, _IS_PRUNED] = 0.5
    """Pruned mode: weight of the simple joiner's loss."""
    topology: Literal["standard", "one_per_frame"] = "standard"
    """`one_per_frame` lets each frame emit exactly one symbol, blank or label."""
    skip_forward: Annotated[bool | None, among("mode", "exact"), Needs("skip_tolerance")] = None
    """Whether the forward pass skips nodes too. If null, it does on a CPU and not on a GPU."""


class TransducerConfig(BaseTransducerConfig):
    loss: TransducerLossConfig = nested()

    @model_validator(mode="after")
    def _decodes_as_it_trains(self) -> Self:
        if self.loss.topology == "one_per_frame" and self.max_symbols_per_frame > 1:
            raise ValueError("max_symbols_per_frame must be 1 with loss.topology=one_per_frame")
        return self

    def build(self, width: int, tokenizer: Tokenizer, dropout: float) -> Head:
        return Transducer(self, width, tokenizer, dropout)


class Transducer(BaseTransducer):
    config: TransducerConfig
    is_flat = True
    token_rows = ("predictor.embedding", "joiner.output", "cheap_joiner")

    def __init__(
        self, config: TransducerConfig, width: int, tokenizer: Tokenizer, dropout: float
    ) -> None:
        super().__init__(config, width, tokenizer, dropout)
        self._is_pruned = config.loss.mode == "pruned"
        if self._is_pruned:  # the simple joiner: logits from each side, to be added
            widths = width, self.predictor.width
            self.cheap_joiner = nn.ModuleList(
                nn.Linear(inputs, len(tokenizer)) for inputs in widths
            )

    def _lattice_options(self) -> dict[str, Any]:
        return {"topology": self.config.loss.topology}

    def losses(self, frames: Tensor, lengths: Tensor, targets: Targets) -> HeadOutput:
        from elocute import loss  # transcribing does without it

        predicted = self.predict(targets.tokens)
        inputs = *self._joiner_inputs(frames, predicted), targets.tokens, lengths, targets.lengths
        options = self._loss_options()
        if not (self._is_pruned and self.training):
            options["skip_forward"] = self.config.loss.skip_forward
            return HeadOutput({self.kind: loss.transducer_loss(*inputs, **options)})
        from_encoder, from_predictor = self.cheap_joiner
        pruned, simple = loss.pruned_transducer_loss(
            *inputs,
            enc_logits=from_encoder(frames),
            pred_logits=from_predictor(predicted),
            band=self.config.loss.band,
            **options,
        )
        return HeadOutput({self.kind: pruned, _SIMPLE_TERM: simple})

    def term_weights(self) -> dict[str, float]:
        weights = super().term_weights()
        if self._is_pruned:
            weights[_SIMPLE_TERM] = self.loss_weight * self.config.loss.simple_weight
        return weights

    def frames_needed(self, tokens: Sequence[int]) -> int:
        return max(len(tokens), 1) if self.config.loss.topology == "one_per_frame" else 1

    @torch.no_grad()
    def start_from_prior(self, token_counts: Tensor, frames: int) -> None:
        takes_frames = self.config.loss.topology == "one_per_frame"
        blanks = frames - int(token_counts.sum()) if takes_frames else frames
        prior = log_prior(token_counts, blanks)
        self.joiner.output.bias.copy_(prior)
        if self._is_pruned:
            cast(nn.Linear, self.cheap_joiner[0]).bias.copy_(prior)

    def start_search(
        self, batch: int, config: DecodeConfig, fusion: Fusion | None = None
    ) -> Search:
        return GreedySearch(self._networks(), config, batch, fusion)

    def sherpa_model(self, model: SpeechModel, streaming: bool) -> SherpaModel:
        """By its contract for icefall's models if it fits, since that one can stream."""
        is_stateless = isinstance(self.predictor, StatelessPredictor)
        is_simple = is_stateless and self.config.max_symbols_per_frame == 1
        if is_simple and not nemo_contract.has_its_features(model):
            return graphs.sherpa_model(model, self._networks(), streaming)
        return nemo_graphs.sherpa_model(model, self._networks())
