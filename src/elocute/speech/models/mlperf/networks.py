"""The MLPerf reference's LSTM encoder and predictor."""

from typing import Annotated

import torch
from torch import Tensor
from torch.nn import functional

from elocute.config.marks import COMMON
from elocute.config.section import Size, nested
from elocute.data.tokenizers.base import BLANK
from elocute.nn.layers import Dropout, length_mask
from elocute.nn.recurrent import LSTMInitConfig, stacked_lstm
from elocute.speech.encoder import Chunking, Encoder, EncoderConfig
from elocute.speech.frontend import Frontend
from elocute.speech.heads.transducer.predictors import LSTMPredictor, LSTMPredictorConfig, lstm_step


class LSTMEncoderConfig(EncoderConfig):
    width: Annotated[Size, COMMON] = 144
    """Width of the layers."""
    splice: Size = 3
    """Feature frames that are joined into one input."""
    splice_stride: Size = 3
    """Feature frames from one input to the next."""
    layers: tuple[Size, Size] = (2, 3)
    """Layers before and after the time stacking."""
    time_stack: Size = 2
    """Frames that are joined there."""
    init: LSTMInitConfig = nested()

    def build(self, frontend: Frontend, dropout: float) -> Encoder:
        return LSTMEncoder(self, frontend, dropout)


def _joined(x: Tensor, size: int, stride: int) -> Tensor:
    """Frame k of the result is `size` frames from `k * stride` on, with zeros past the end."""
    padded = functional.pad(x, (0, 0, 0, size - 1))
    return torch.cat([padded[:, i : i + x.shape[1] : stride] for i in range(size)], 2)


class LSTMEncoder(Encoder):
    """Two stacks of LSTMs, with fewer and wider frames between them."""

    def __init__(self, config: LSTMEncoderConfig, frontend: Frontend, dropout: float) -> None:
        super().__init__(config, frontend)
        self.config = config
        self.width = config.width
        self.stride = config.splice_stride * config.time_stack
        overlap = max(config.splice - config.splice_stride, 0)
        self.chunking = Chunking(2 * self.stride + overlap, 2 * self.stride)
        before, after = config.layers
        spliced, stacked = config.splice * frontend.bins, config.time_stack * self.width
        self.first = stacked_lstm(spliced, self.width, before, dropout, config.init)
        self.second = stacked_lstm(stacked, self.width, after, dropout, config.init)
        self.dropout = Dropout(dropout)

    def encode(self, normalized: Tensor, lengths: Tensor) -> Tensor:
        stride = self.config.splice_stride
        stack = self.config.time_stack
        x = self.dropout(self.first(_joined(normalized, self.config.splice, stride))[0])
        # So that an odd last frame is joined with zeros, whatever is beside it in the batch.
        x = x * length_mask((lengths + stride - 1) // stride, x.shape[1])[:, :, None]
        return self.dropout(self.second(_joined(x, stack, stack))[0])

    def initial_state(self, batch: int) -> tuple[Tensor, ...]:
        zeros = self.normalizer.mean.new_zeros
        return tuple(zeros(n, batch, self.width) for n in self.config.layers for _ in range(2))

    def step(self, normalized: Tensor, *state: Tensor) -> tuple[Tensor, ...]:
        config = self.config
        x = _joined(normalized, config.splice, config.splice_stride)
        if self.chunking and normalized.shape[1] == self.chunking.window:
            x = x[:, : self.chunking.shift // config.splice_stride]
        x, first = self.first(x, state[:2])
        x, second = self.second(_joined(x, config.time_stack, config.time_stack), state[2:])
        return x, *first, *second


class MlperfPredictorConfig(LSTMPredictorConfig):
    def build(self, classes: int, dropout: float) -> LSTMPredictor:
        return MlperfPredictor(self, classes, dropout)


class MlperfPredictor(LSTMPredictor):
    """Blank has no embedding: the first input is zero."""

    def __init__(self, config: LSTMPredictorConfig, classes: int, dropout: float) -> None:
        super().__init__(config, classes - 1, dropout)

    def _embed(self, tokens: Tensor) -> Tensor:
        return self.embedding((tokens - 1).clamp_min(0)) * (tokens != BLANK)[..., None]

    def forward(self, tokens: Tensor) -> Tensor:
        return self.dropout(self.lstm(self._embed(functional.pad(tokens, (1, 0), value=BLANK)))[0])

    def step(self, token: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
        return lstm_step(self.lstm, self._embed(token), state)
