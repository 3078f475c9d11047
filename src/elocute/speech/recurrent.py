"""LSTMs, as encoders and predictors use them."""

from typing import Any

import torch
from torch import nn

from elocute.config.marks import FIXED
from elocute.config.section import Amount, Number, Positive, Section


class LSTMInitConfig(Section):
    default_effect = FIXED

    forget_bias: Number | None = 1.0
    """The input bias of the forget gates. Null leaves both their biases as torch draws them."""
    hidden_bias_scale: Amount = 0.0
    """Multiplies their hidden bias."""
    scale: Positive = 1.0
    """Then multiplies all of the LSTM's weights and biases."""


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
