"""The transducer head (Graves, 2012), trained by the fused loss."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self, cast

import torch
from pydantic import Field, model_validator
from torch import Tensor, nn

from elocute.config.marks import FIXED, FREE, Needs, among, never
from elocute.config.section import Amount, Fraction, Positive, Section, Size, nested
from elocute.data.tokenizers.base import BLANK, Tokenizer
from elocute.devices import upload
from elocute.layers import dropout_rate
from elocute.speech.graphs import SherpaModel, sherpa_refusal
from elocute.speech.heads.base import Head, HeadConfig, log_prior
from elocute.speech.heads.transducer import graphs
from elocute.speech.heads.transducer.beam import beam_search
from elocute.speech.heads.transducer.greedy import GreedySearch, Networks
from elocute.speech.heads.transducer.joiner import Joiner, JoinerConfig
from elocute.speech.heads.transducer.predictors import PredictorConfig
from elocute.speech.hot_words import HotWords
from elocute.speech.model import SpeechModel
from elocute.speech.search import DecodeConfig, Hypothesis, Search
from elocute.task.graph import Graph

_IS_PRUNED = among("mode", "pruned")
_SIMPLE_TERM = "cheap"  # the simple joiner's name in logs, as in its parameters


class TransducerLossConfig(Section):
    default_effect = FREE

    mode: Annotated[Literal["exact", "pruned"], FIXED] = "exact"
    """`pruned` evaluates the joiner only in a band that a simple joiner finds."""
    band: Annotated[Size, Field(ge=2), _IS_PRUNED] = 5
    """Pruned mode: label positions per frame."""
    simple_weight: Annotated[Positive, _IS_PRUNED] = 0.5
    """Pruned mode: weight of the simple joiner's loss."""
    topology: Literal["standard", "one_per_frame"] = "standard"
    """`one_per_frame` lets each frame emit exactly one symbol, blank or label."""
    fastemit: Amount = 0.0
    """FastEmit's lambda."""
    delay_penalty: Amount = 0.0
    """Penalty for each frame that a label is delayed."""
    skip_tolerance: Fraction = 1e-4
    """Fraction of the alignments' probability that may be left out. 0 skips nothing."""
    skip_forward: Annotated[bool | None, among("mode", "exact"), Needs("skip_tolerance")] = None
    """Whether the forward pass skips nodes too. If null, it does on a CPU and not on a GPU."""
    memory_budget_mib: Annotated[Amount, never("training keeps no logits")] = 64
    """Has no effect: training needs each utterance's loss, for which no logits are kept."""


class TransducerConfig(HeadConfig):
    predictor: PredictorConfig = nested()
    joiner: JoinerConfig = nested()
    loss: TransducerLossConfig = nested()
    max_symbols_per_frame: Annotated[Size, FREE] = 1
    """Decoding moves on after this many tokens. sherpa-onnx allows one."""

    @model_validator(mode="after")
    def _decodes_as_it_trains(self) -> Self:
        if self.loss.topology == "one_per_frame" and self.max_symbols_per_frame > 1:
            raise ValueError("max_symbols_per_frame must be 1 with loss.topology=one_per_frame")
        return self

    def build(self, width: int, tokenizer: Tokenizer, dropout: float) -> Head:
        return Transducer(self, width, tokenizer, dropout)


class Transducer(Head):
    is_flat = True
    token_rows = ("predictor.embedding", "joiner.output", "cheap_joiner")
    takes_host_lengths = True

    def __init__(
        self, config: TransducerConfig, width: int, tokenizer: Tokenizer, dropout: float
    ) -> None:
        super().__init__(config)
        self.config = config
        self._unknown = tokenizer.unknown
        self._is_pruned = config.loss.mode == "pruned"
        self._history_dropout = dropout_rate(dropout, config.predictor.history_dropout)
        self._joiner_dropout = dropout_rate(dropout, config.joiner.dropout)
        classes = len(tokenizer)
        predictor_dropout = dropout_rate(dropout, config.predictor.dropout)
        self.predictor = config.predictor.build(classes, predictor_dropout)
        widths = width, self.predictor.width
        self.joiner = Joiner(config.joiner, *widths, classes)
        if self._is_pruned:  # the simple joiner: logits from each side, to be added
            self.cheap_joiner = nn.ModuleList(nn.Linear(inputs, classes) for inputs in widths)

    @property
    def joiner_dropout(self) -> float:
        return self._joiner_dropout if self.training else 0.0

    def predict(self, tokens: Tensor) -> Tensor:
        predicted = self.predictor(tokens)
        if self.training and self._history_dropout:
            draws = torch.rand(*predicted.shape[:2], 1, device=predicted.device)
            predicted = predicted * (draws >= self._history_dropout)
        return predicted

    def _joiner_inputs(
        self, frames: Tensor, predicted: Tensor
    ) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        joiner = self.joiner
        enc = joiner.from_encoder(frames)
        pred = joiner.from_predictor(predicted)
        return enc, pred, joiner.output.weight, joiner.output.bias

    def _loss_options(self) -> dict[str, Any]:
        config = self.config.loss
        return {
            "blank": BLANK,
            "activation": self.joiner.activation,
            "reduction": "none",
            "topology": config.topology,
            "dropout": self.joiner_dropout,
            "fastemit": config.fastemit,
            "delay_penalty": config.delay_penalty,
            "skip_tolerance": config.skip_tolerance,
        }

    def loss(
        self, frames: Tensor, lengths: Tensor, tokens: Tensor, token_lengths: Tensor
    ) -> Tensor:
        from elocute.loss import transducer_loss  # transcribing does without it

        inputs = self._joiner_inputs(frames, self.predict(upload(tokens, frames.device)))
        options = self._loss_options()
        options["skip_forward"] = self.config.loss.skip_forward
        return transducer_loss(*inputs, tokens, lengths, token_lengths, **options)

    def term_weights(self) -> dict[str, float]:
        simple = {_SIMPLE_TERM: self.loss_weight * self.config.loss.simple_weight}
        return super().term_weights() | (simple if self._is_pruned else {})

    def training_losses(
        self, frames: Tensor, lengths: Tensor, tokens: Tensor, token_lengths: Tensor
    ) -> dict[str, Tensor]:
        if not self._is_pruned:
            return super().training_losses(frames, lengths, tokens, token_lengths)
        from elocute.loss import pruned_transducer_loss

        predicted = self.predict(upload(tokens, frames.device))
        from_encoder, from_predictor = self.cheap_joiner
        pruned, simple = pruned_transducer_loss(
            *self._joiner_inputs(frames, predicted),
            tokens,
            lengths,
            token_lengths,
            enc_logits=from_encoder(frames),
            pred_logits=from_predictor(predicted),
            band=self.config.loss.band,
            **self._loss_options(),
        )
        return {self.kind: pruned, _SIMPLE_TERM: simple}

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

    def _networks(self) -> Networks:
        limit = self.config.max_symbols_per_frame
        return Networks(self.predictor, self.joiner, self._unknown, limit)

    def start_search(self, batch: int, config: DecodeConfig) -> Search:
        return GreedySearch(self._networks(), config, batch)

    def beam_search(
        self, frames: Tensor, lengths: Tensor, config: DecodeConfig, hot_words: HotWords
    ) -> list[list[Hypothesis]]:
        return beam_search(self._networks(), config, hot_words, frames, lengths)

    def graphs(self, model: SpeechModel) -> list[Graph]:
        return graphs.onnx_graphs(model, self.predictor, self.joiner)

    def sherpa_model(self, model: SpeechModel, streaming: bool) -> SherpaModel:
        if self.config.max_symbols_per_frame > 1:
            raise sherpa_refusal("it emits at most one token for each frame")
        return graphs.sherpa_model(model, self.predictor, self.joiner, streaming)

    def export_facts(self) -> dict[str, int]:
        return {"max_symbols_per_frame": self.config.max_symbols_per_frame}
