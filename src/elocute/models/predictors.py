"""What the transducer knows of the tokens so far.

A predictor's `forward` maps tokens [B, U] to [B, U + 1, width], row u having seen u of them.
`step` does the same a token at a time, starting from blank. Its state is one tensor, batch first.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from elocute.config.model import PredictorConfig
from elocute.data.tokenizers import BLANK
from elocute.models.dropout import Dropout
from elocute.models.lstm import LSTM, stacked_lstm

_NOTHING = -1  # what sherpa-onnx puts before the first blank


class StatelessPredictor(nn.Module):
    def __init__(self, config: PredictorConfig, classes: int, dropout: float) -> None:
        super().__init__()
        self.context = config.context
        self.width = config.width
        self.embedding = nn.Embedding(classes, config.width)
        self.mix = nn.Linear(config.context * config.width, config.width)
        self.dropout = Dropout(dropout)

    def from_context(self, context: Tensor) -> Tensor:
        embedded = self.embedding(context.clamp_min(0)) * (context != _NOTHING)[..., None]
        return self.dropout(self.mix(embedded.flatten(-2)).relu())

    def forward(self, tokens: Tensor) -> Tensor:
        started = functional.pad(tokens, (1, 0), value=BLANK)
        history = functional.pad(started, (self.context - 1, 0), value=_NOTHING)
        return self.from_context(history.unfold(1, self.context, 1))

    def step(self, token: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
        if state is None:
            state = token.new_full((len(token), self.context), _NOTHING)
        state = torch.cat([state[:, 1:], token[:, None]], 1)
        return self.from_context(state), state


def _lstm_step(lstm: nn.LSTM, inputs: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
    """The state is [B, 2, layers, width]: hidden and cell."""
    pair = None if state is None else state.movedim(0, 2).contiguous().unbind(0)
    output, pair = lstm(inputs[:, None], pair)
    return output[:, 0], torch.stack(pair).movedim(2, 0)


class LSTMPredictor(nn.Module):
    def __init__(self, config: PredictorConfig, classes: int, dropout: float) -> None:
        super().__init__()
        self.width = config.width
        self.embedding = nn.Embedding(classes, config.width)
        self.lstm = stacked_lstm(config.width, config.width, config.layers, dropout)
        self.dropout = Dropout(dropout)

    def forward(self, tokens: Tensor) -> Tensor:
        embedded = self.embedding(functional.pad(tokens, (1, 0), value=BLANK))
        return self.dropout(self.lstm(self.dropout(embedded))[0])

    def step(self, token: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
        return _lstm_step(self.lstm, self.embedding(token), state)


class MlperfPredictor(LSTMPredictor):
    """Blank has no embedding: the first input is zero."""

    def __init__(self, config: PredictorConfig, classes: int, dropout: float) -> None:
        super().__init__(config, classes - 1, dropout)

    def _embed(self, tokens: Tensor) -> Tensor:
        return self.embedding((tokens - 1).clamp_min(0)) * (tokens != BLANK)[..., None]

    def forward(self, tokens: Tensor) -> Tensor:
        return self.dropout(self.lstm(self._embed(functional.pad(tokens, (1, 0), value=BLANK)))[0])

    def step(self, token: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
        return _lstm_step(self.lstm, self._embed(token), state)


class _KerasLayer(nn.Module):
    """A recurrent layer as Keras starts it, then perhaps a norm and a projection."""

    def __init__(self, config: PredictorConfig, inputs: int) -> None:
        super().__init__()
        kind = {"lstm": LSTM, "gru": nn.GRU, "rnn": nn.RNN}[config.cell]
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
            x, state = _lstm_step(self.cell, x, state)
            return self.after(x), state
        x = self.cell(x[:, None], None if state is None else state[None].contiguous())[0][:, 0]
        return self.after(x), x


class TfasrPredictor(nn.Module):
    def __init__(self, config: PredictorConfig, classes: int, dropout: float) -> None:
        super().__init__()
        self.width = config.projection_width or config.width
        first = config.embedding_width
        self.embedding = nn.Embedding(classes, first or config.width)
        nn.init.xavier_uniform_(self.embedding.weight)
        self.dropout = Dropout(dropout)
        inputs = [self.embedding.embedding_dim] + [self.width] * (config.layers - 1)
        self.layers: Any = nn.Sequential(*(_KerasLayer(config, width) for width in inputs))

    def forward(self, tokens: Tensor) -> Tensor:
        return self.layers(
            self.dropout(self.embedding(functional.pad(tokens, (1, 0), value=BLANK)))
        )

    def step(self, token: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
        x = self.embedding(token)
        states = []
        for index, layer in enumerate(self.layers):
            x, own = layer.step(x, None if state is None else state[:, index])
            states.append(own)
        return x, torch.stack(states, 1)


PREDICTORS: dict[str, type[StatelessPredictor | LSTMPredictor | TfasrPredictor]] = {
    "stateless": StatelessPredictor,
    "lstm": LSTMPredictor,
    "mlperf": MlperfPredictor,
    "tfasr": TfasrPredictor,
}
