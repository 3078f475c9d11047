"""The transducer (Graves, 2012) and TDT, both trained by the fused loss."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self, cast

import torch
from pydantic import Field, field_validator, model_validator
from torch import Tensor, nn

from elocute.config.marks import FIXED, FREE, Needs, among
from elocute.config.section import Amount, Fraction, Positive, Probability, Section, Size, nested
from elocute.data.targets import Targets
from elocute.data.tokenizers.base import BLANK, Tokenizer
from elocute.nn.layers import dropout_rate
from elocute.runtime.devices import upload
from elocute.speech.heads.base import Head, HeadConfig, HeadOutput, log_prior
from elocute.speech.heads.graphs import SherpaModel
from elocute.speech.heads.transducer import graphs
from elocute.speech.heads.transducer.beam import beam_search
from elocute.speech.heads.transducer.greedy import GreedySearch, JumpingSearch
from elocute.speech.heads.transducer.networks import Joiner, JoinerConfig, Networks
from elocute.speech.heads.transducer.predictors import PredictorConfig
from elocute.speech.model import SpeechModel
from elocute.speech.search.base import Hypothesis, Search
from elocute.speech.search.fusion import Fusion
from elocute.speech.search.options import DecodeConfig
from elocute.task.graph import Graph

_IS_PRUNED = among("mode", "pruned")
_SIMPLE_TERM = "cheap"  # the simple joiner's name in logs, as in its parameters


class FusedLossConfig(Section):
    default_effect = FREE

    fastemit: Amount = 0.0
    """FastEmit's lambda."""
    delay_penalty: Amount = 0.0
    """Penalty for each frame that a label is delayed."""
    skip_tolerance: Fraction = 1e-4
    """Fraction of the alignments' probability that may be left out. 0 skips nothing."""
    skip_forward: Annotated[bool | None, Needs("skip_tolerance")] = None
    """Whether the forward pass skips nodes too. If null, it does on a CPU and not on a GPU."""


class BaseTransducerConfig(HeadConfig):
    predictor: PredictorConfig = nested()
    joiner: JoinerConfig = nested()
    loss: FusedLossConfig = nested()
    max_symbols_per_frame: Annotated[Size, FREE] = 1
    """Decoding moves on after this many tokens."""


class BaseTransducer(Head):
    """A predictor, a joiner, and the searches over them."""

    takes_host_lengths = True
    _lattice: dict[str, Any]  # the arguments that tell the loss and the aligner its moves

    def __init__(
        self,
        config: BaseTransducerConfig,
        width: int,
        tokenizer: Tokenizer,
        dropout: float,
        durations: Sequence[int] = (),
    ) -> None:
        super().__init__(config)
        self.config = config
        self.durations = durations
        self._unknown = tokenizer.unknown
        self._history_dropout = dropout_rate(dropout, config.predictor.history_dropout)
        self._joiner_dropout = dropout_rate(dropout, config.joiner.dropout)
        predictor_dropout = dropout_rate(dropout, config.predictor.dropout)
        self.predictor = config.predictor.build(len(tokenizer), predictor_dropout)
        outputs = len(tokenizer) + len(durations)
        self.joiner = Joiner(config.joiner, width, self.predictor.width, outputs)

    @property
    def joiner_dropout(self) -> float:
        return self._joiner_dropout if self.training else 0.0

    def predict(self, tokens: Tensor) -> Tensor:
        predicted = self.predictor(upload(tokens, self.joiner.output.weight.device))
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

    def lattice_logits(self, frames: Tensor, tokens: Tensor) -> Tensor:
        """[B, T, U + 1, outputs], which training never makes. They are for comparisons."""
        enc, pred, *_ = self._joiner_inputs(frames, self.predict(tokens))
        return self.joiner(enc[:, :, None], pred[:, None])

    def _model_options(self) -> dict[str, Any]:
        return {"blank": BLANK, "activation": self.joiner.activation, **self._lattice}

    def _loss_options(self) -> dict[str, Any]:
        config = self.config.loss
        return {
            **self._model_options(),
            "reduction": "none",
            "dropout": self.joiner_dropout,
            "fastemit": config.fastemit,
            "delay_penalty": config.delay_penalty,
            "skip_tolerance": config.skip_tolerance,
        }

    def networks(self) -> Networks:
        limit = self.config.max_symbols_per_frame
        return Networks(self.predictor, self.joiner, self._unknown, limit, self.durations)

    def start_search(
        self, batch: int, config: DecodeConfig, fusion: Fusion | None = None
    ) -> Search:
        kind = JumpingSearch if self.durations else GreedySearch
        return kind(self.networks(), config, batch, fusion)

    def beam_search(
        self, frames: Tensor, lengths: Tensor, config: DecodeConfig, fusion: Fusion
    ) -> list[list[Hypothesis]]:
        return beam_search(self.networks(), config, fusion, frames, lengths)

    @torch.no_grad()
    def timed(
        self, hypothesis: Hypothesis, frames: Tensor, heard: int, config: DecodeConfig
    ) -> Hypothesis:
        is_untimed = hypothesis.tokens and not hypothesis.frames
        if not is_untimed or heard < self.frames_needed(hypothesis.tokens):
            return hypothesis
        from elocute.loss import forced_align  # transcribing does without it

        tokens = torch.tensor([hypothesis.tokens])
        inputs = self._joiner_inputs(frames[None], self.predict(tokens))
        lengths = torch.tensor([heard]), torch.tensor([tokens.shape[1]])
        alignment = forced_align(*inputs, tokens, *lengths, **self._model_options())
        return hypothesis._replace(frames=alignment.frames[0].tolist())

    @torch.no_grad()
    def scored(self, hypothesis: Hypothesis, frames: Tensor) -> Hypothesis:
        """Each token's probability where it was emitted."""
        if not hypothesis.frames:
            return hypothesis
        tokens = torch.tensor([hypothesis.tokens], device=frames.device)
        enc, pred, *_ = self._joiner_inputs(frames[hypothesis.frames], self.predict(tokens)[0, :-1])
        logits = self.joiner(enc, pred)[:, : self.networks().classes].float()
        log_probs = logits.log_softmax(1).gather(1, tokens.T)[:, 0]
        return hypothesis._replace(log_probs=[*log_probs.tolist(), 0.0])

    def graphs(self, model: SpeechModel) -> list[Graph]:
        return graphs.onnx_graphs(model, self.networks())

    def sherpa_model(self, model: SpeechModel, streaming: bool) -> SherpaModel:
        return graphs.sherpa_model(model, self.networks(), streaming)

    def export_facts(self) -> dict[str, Any]:
        return self.config.model_dump(include={"max_symbols_per_frame", "durations"})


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
        self._lattice = {"topology": config.loss.topology}
        self._is_pruned = config.loss.mode == "pruned"
        if self._is_pruned:  # the simple joiner: logits from each side, to be added
            widths = width, self.predictor.width
            self.cheap_joiner = nn.ModuleList(nn.Linear(x, len(tokenizer)) for x in widths)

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
    """The token-and-duration transducer (Xu et al., 2023) also says how far to move on."""

    config: TdtConfig
    title = "TDT"
    token_rows = ("predictor.embedding", "joiner.output")

    def __init__(self, config: TdtConfig, width: int, tokenizer: Tokenizer, dropout: float) -> None:
        super().__init__(config, width, tokenizer, dropout, config.durations)
        self._omega = dropout_rate(dropout, config.loss.omega)
        self._lattice = {"durations": config.durations}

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
