"""What the transducer and TDT have in common: a predictor, a joiner, and the searches over them."""

from collections.abc import Sequence
from typing import Annotated, Any

import torch
from torch import Tensor

from elocute.config.marks import FREE, Needs
from elocute.config.section import Amount, Fraction, Section, Size, nested
from elocute.data.tokenizers.base import BLANK, Tokenizer
from elocute.nn.layers import dropout_rate
from elocute.runtime.devices import upload
from elocute.speech.heads.base import Head, HeadConfig
from elocute.speech.heads.transducer import graphs
from elocute.speech.heads.transducer.beam import beam_search
from elocute.speech.heads.transducer.joiner import Joiner, JoinerConfig
from elocute.speech.heads.transducer.networks import Networks
from elocute.speech.heads.transducer.predictors import PredictorConfig
from elocute.speech.model import SpeechModel
from elocute.speech.search.base import Hypothesis
from elocute.speech.search.fusion import Fusion
from elocute.speech.search.options import DecodeConfig
from elocute.task.graph import Graph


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
    takes_host_lengths = True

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

    def _loss_options(self) -> dict[str, Any]:
        config = self.config.loss
        return {
            "blank": BLANK,
            "activation": self.joiner.activation,
            **self._lattice_options(),
            "reduction": "none",
            "dropout": self.joiner_dropout,
            "fastemit": config.fastemit,
            "delay_penalty": config.delay_penalty,
            "skip_tolerance": config.skip_tolerance,
        }

    def _networks(self) -> Networks:
        limit = self.config.max_symbols_per_frame
        return Networks(self.predictor, self.joiner, self._unknown, limit, self.durations)

    def beam_search(
        self, frames: Tensor, lengths: Tensor, config: DecodeConfig, fusion: Fusion
    ) -> list[list[Hypothesis]]:
        return beam_search(self._networks(), config, fusion, frames, lengths)

    def _lattice_options(self) -> dict[str, Any]:
        raise NotImplementedError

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
        options = {"blank": BLANK, "activation": self.joiner.activation, **self._lattice_options()}
        alignment = forced_align(*inputs, tokens, *lengths, **options)
        return hypothesis._replace(frames=alignment.frames[0].tolist())

    @torch.no_grad()
    def scored(self, hypothesis: Hypothesis, frames: Tensor) -> Hypothesis:
        """Each token's probability where it was emitted."""
        if not hypothesis.frames:
            return hypothesis
        tokens = torch.tensor([hypothesis.tokens], device=frames.device)
        enc, pred, *_ = self._joiner_inputs(frames[hypothesis.frames], self.predict(tokens)[0, :-1])
        logits = self.joiner(enc, pred)[:, : self._networks().classes].float()
        log_probs = logits.log_softmax(1).gather(1, tokens.T)[:, 0]
        return hypothesis._replace(log_probs=[*log_probs.tolist(), 0.0])

    def graphs(self, model: SpeechModel) -> list[Graph]:
        return graphs.onnx_graphs(model, self._networks())

    def export_facts(self) -> dict[str, Any]:
        return {"max_symbols_per_frame": self.config.max_symbols_per_frame}
