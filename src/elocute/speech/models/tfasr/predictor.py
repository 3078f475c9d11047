"""TensorFlowASR's predictor."""

from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from elocute.config.section import Size
from elocute.data.tokenizers.base import BLANK
from elocute.nn.layers import Dropout
from elocute.nn.recurrent import GRU, LSTM, RNN
from elocute.speech.heads.transducer.predictors import Predictor, PredictorConfig, lstm_step


class TfasrPredictorConfig(PredictorConfig):
    layers: Size = 1
    """Recurrent layers."""
    embedding_width: Size | None = None
    """If null, `width`."""
    cell: Literal["lstm", "gru", "rnn"] = "lstm"
    """The kind of layer."""
    layer_norm: bool = True
    """Normalise after each layer."""
    projection_width: Size | None = None
    """Project to this width after each layer."""

    def build(self, classes: int, dropout: float) -> Predictor:
        return TfasrPredictor(self, classes, dropout)


class _KerasLayer(nn.Module):
    """A recurrent layer as Keras starts it, then perhaps a norm and a projection."""

    def __init__(self, config: TfasrPredictorConfig, inputs: int) -> None:
        super().__init__()
        kind = {"lstm": LSTM, "gru": GRU, "rnn": RNN}[config.cell]
        self.cell: Any = kind(inputs, config.width, batch_first=True)
        nn.init.xavier_uniform_(self.cell.weight_ih_l0)
        nn.init.orthogonal_(self.cell.weight_hh_l0)
        nn.init.zeros_(self.cell.bias_ih_l0)
        nn.init.zeros_(self.cell.bias_hh_l0).requires_grad_(config.cell == "gru")  # Keras has one
        if config.cell == "lstm":
            nn.init.ones_(self.cell.bias_ih_l0[config.width : 2 * config.width])
        self.after = nn.Sequential()
        if config.layer_norm:
            self.after.append(nn.LayerNorm(config.width, 1e-3))
        if config.projection_width:
            self.after.append(nn.Linear(config.width, config.projection_width))

    def forward(self, x: Tensor) -> Tensor:
        return self.after(self.cell(x)[0])

    def step(self, x: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
        if isinstance(self.cell, nn.LSTM):
            x, state = lstm_step(self.cell, x, state)
            return self.after(x), state
        x = self.cell(x[:, None], None if state is None else state[None].contiguous())[0][:, 0]
        return self.after(x), x


class TfasrPredictor(Predictor):
    def __init__(self, config: TfasrPredictorConfig, classes: int, dropout: float) -> None:
        super().__init__()
        self.width = config.projection_width or config.width
        self.embedding = nn.Embedding(classes, config.embedding_width or config.width)
        nn.init.xavier_uniform_(self.embedding.weight)
        self.dropout = Dropout(dropout)
        inputs = [self.embedding.embedding_dim] + [self.width] * (config.layers - 1)
        self.layers: Any = nn.Sequential(*(_KerasLayer(config, width) for width in inputs))

    def forward(self, tokens: Tensor) -> Tensor:
        embedded = self.embedding(functional.pad(tokens, (1, 0), value=BLANK))
        return self.layers(self.dropout(embedded))

    def step(self, token: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
        x = self.embedding(token)
        states = []
        for index, layer in enumerate(self.layers):
            x, layer_state = layer.step(x, None if state is None else state[:, index])
            states.append(layer_state)
        return x, torch.stack(states, 1)
