"""Recurrent layers, as encoders and predictors use them."""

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


def _is_autocast_unsafe(device_type: str) -> bool:
    """On a CPU, torch fails under it unless the processor has bf16.

    On a GPU, it runs cuDNN in fp16 even where bf16 is asked for. bf16 has no loss scale, so small
    gradients would become 0.
    """
    if device_type not in ("cpu", "cuda") or not torch.is_autocast_enabled(device_type):
        return False
    return device_type == "cpu" or torch.get_autocast_dtype("cuda") == torch.bfloat16


class _SafeFromAutocast(nn.RNNBase):
    avoids_fp16 = True  # tells the engine that bf16 needs no loss scale for it

    def forward(self, x: Any, state: Any = None) -> Any:
        if not _is_autocast_unsafe(x.device.type):
            return super().forward(x, state)
        with torch.autocast(x.device.type, enabled=False):
            return super().forward(x.float(), state)


class LSTM(_SafeFromAutocast, nn.LSTM):
    pass


class GRU(_SafeFromAutocast, nn.GRU):
    pass


class RNN(_SafeFromAutocast, nn.RNN):
    pass


@torch.no_grad()
def stacked_lstm(
    inputs: int, width: int, layers: int, dropout: float, init: LSTMInitConfig
) -> LSTM:
    lstm = LSTM(inputs, width, layers, batch_first=True, dropout=dropout if layers > 1 else 0.0)
    forget = slice(width, 2 * width)
    for name, parameter in lstm.named_parameters():
        if init.forget_bias is not None:
            if name.startswith("bias_ih"):
                parameter[forget] = init.forget_bias
            elif name.startswith("bias_hh"):
                parameter[forget] *= init.hidden_bias_scale
        parameter.mul_(init.scale)
    return lstm
