"""The MLPerf reference's encoder: two stacks of LSTMs, with fewer and wider frames between them."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from elocute.config.model import EncoderConfig, LSTMInitConfig
from elocute.models.dropout import Dropout
from elocute.models.encoder import Chunking, Encoder, length_mask


class LSTM(nn.LSTM):
    """In float32 on a CPU: torch fails there under autocast, unless the processor has bf16."""

    def forward(self, x: Any, state: Any = None) -> Any:
        if not (x.is_cpu and torch.is_autocast_enabled("cpu")):
            return super().forward(x, state)
        with torch.autocast("cpu", enabled=False):
            return super().forward(x.float(), state)


def stacked_lstm(inputs: int, width: int, layers: int, dropout: float) -> nn.LSTM:
    return LSTM(inputs, width, layers, batch_first=True, dropout=dropout if layers > 1 else 0.0)


@torch.no_grad()
def initialize_lstm(lstm: nn.LSTM, config: LSTMInitConfig) -> None:
    forget = slice(lstm.hidden_size, 2 * lstm.hidden_size)
    for name, parameter in lstm.named_parameters():
        if config.forget_bias is not None and name.startswith("bias_ih"):
            parameter[forget] = config.forget_bias
        elif config.forget_bias is not None and name.startswith("bias_hh"):
            parameter[forget] *= config.hidden_bias_scale
        parameter.mul_(config.scale)


def _joined(x: Tensor, size: int, stride: int) -> Tensor:
    """Frame k of the result is `size` frames from `k * stride` on, with zeros past the end."""
    padded = functional.pad(x, (0, 0, 0, size - 1))
    return torch.cat([padded[:, i : i + x.shape[1] : stride] for i in range(size)], 2)


class LSTMEncoder(Encoder):
    def __init__(
        self, config: EncoderConfig, bins: int, dropout: float, init: LSTMInitConfig
    ) -> None:
        super().__init__(bins, config.normalize)
        self.config = (own := config.lstm)
        self.width = config.width
        self.stride = own.splice_stride * own.time_stack
        overlap = max(own.splice - own.splice_stride, 0)
        self.chunking = Chunking(2 * self.stride + overlap, 2 * self.stride)
        self.first = stacked_lstm(own.splice * bins, self.width, own.layers[0], dropout)
        self.second = stacked_lstm(own.time_stack * self.width, self.width, own.layers[1], dropout)
        self.dropout = Dropout(dropout)
        for lstm in (self.first, self.second):
            initialize_lstm(lstm, init)

    def output_lengths(self, lengths: Tensor) -> Tensor:
        return (lengths + self.stride - 1) // self.stride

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
        own = self.config
        x = _joined(normalized, own.splice, own.splice_stride)
        if self.chunking and normalized.shape[1] == self.chunking.window:
            x = x[:, : self.chunking.shift // own.splice_stride]
        x, first = self.first(x, state[:2])
        x, second = self.second(_joined(x, own.time_stack, own.time_stack), state[2:])
        return x, *first, *second
