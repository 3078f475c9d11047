"""The CTC head (Graves et al., 2006): one linear layer on the encoder's frames."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from elocute.data.targets import Targets
from elocute.data.tokenizers.base import Tokenizer, has_space_token
from elocute.speech.heads.base import Head, HeadConfig, HeadOutput, log_prior
from elocute.speech.heads.ctc import graphs
from elocute.speech.heads.ctc.beam import prefix_beam_search
from elocute.speech.heads.ctc.greedy import GreedySearch
from elocute.speech.heads.ctc.paths import (
    ctc_loss,
    first_frames,
    shortest_path,
    token_log_probs,
    unknown_as_blank,
)
from elocute.speech.heads.graphs import SherpaModel
from elocute.speech.model import SpeechModel
from elocute.speech.search.base import Hypothesis, Search
from elocute.speech.search.fusion import Fusion, Weights
from elocute.speech.search.options import DecodeConfig
from elocute.task.graph import Graph


class CtcConfig(HeadConfig):
    def build(self, width: int, tokenizer: Tokenizer, dropout: float) -> Head:
        return CtcHead(self, width, tokenizer)


class CtcHead(Head):
    title = "CTC"
    is_flat = True
    token_rows = ("ctc",)
    takes_host_lengths = True
    lm_beam = 16

    def __init__(self, config: CtcConfig, width: int, tokenizer: Tokenizer) -> None:
        super().__init__(config)
        self.unknown = tokenizer.unknown
        # It has no language model of its own, and a model of letters knows least of words.
        self.lm_weights = Weights(1.3 if has_space_token(tokenizer) else 0.8, 1.0)
        self.ctc = nn.Linear(width, len(tokenizer))

    def log_probs(self, frames: Tensor) -> Tensor:
        return self.ctc(frames).float().log_softmax(2)

    def losses(self, frames: Tensor, lengths: Tensor, targets: Targets) -> HeadOutput:
        logits = self.ctc(frames).float()
        losses = ctc_loss(logits.log_softmax(2), lengths, targets.tokens, targets.lengths)
        return HeadOutput({self.kind: losses.to(frames.device)}, logits, lengths)

    def frames_needed(self, tokens: Sequence[int]) -> int:
        return max(shortest_path(tokens), 1)

    @torch.no_grad()
    def start_from_prior(self, token_counts: Tensor, frames: int) -> None:
        self.ctc.bias.copy_(log_prior(token_counts, frames - int(token_counts.sum())))

    def start_search(
        self, batch: int, config: DecodeConfig, fusion: Fusion | None = None
    ) -> Search:
        return _Search(self, GreedySearch(batch, self.unknown, config.max_tokens, fusion))

    @torch.no_grad()
    def beam_search(
        self, frames: Tensor, lengths: Tensor, config: DecodeConfig, fusion: Fusion
    ) -> list[list[Hypothesis]]:
        return prefix_beam_search(
            self.log_probs(frames), lengths, config.beam, fusion, self.unknown, config.max_tokens
        )

    @torch.no_grad()
    def _on_host(self, frames: Tensor) -> np.ndarray:
        log_probs = unknown_as_blank(self.log_probs(frames[None]), self.unknown)
        return log_probs[0].cpu().double().numpy()

    def timed(
        self, hypothesis: Hypothesis, frames: Tensor, heard: int, config: DecodeConfig
    ) -> Hypothesis:
        tokens = hypothesis.tokens
        if hypothesis.frames or not tokens or heard < self.frames_needed(tokens):
            return hypothesis
        return hypothesis._replace(frames=first_frames(self._on_host(frames[:heard]), tokens))

    def scored(self, hypothesis: Hypothesis, frames: Tensor) -> Hypothesis:
        if not hypothesis.frames:
            return hypothesis
        log_probs = token_log_probs(self._on_host(frames), hypothesis.tokens)
        return hypothesis._replace(log_probs=log_probs)

    def graphs(self, model: SpeechModel) -> list[Graph]:
        return [graphs.onnx_graph(model)]

    def sherpa_model(self, model: SpeechModel, streaming: bool) -> SherpaModel:
        return graphs.sherpa_model(model, streaming)


class _Search:
    def __init__(self, head: CtcHead, search: GreedySearch) -> None:
        self._head = head
        self._search = search

    @torch.no_grad()
    def advance(self, frames: Tensor, lengths: Tensor) -> list[Hypothesis]:
        return self._search.advance(self._head.log_probs(frames), lengths)
