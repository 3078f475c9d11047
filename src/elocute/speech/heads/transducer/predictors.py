"""What the transducer knows of the tokens so far."""

from typing import Annotated

import torch
from torch import Tensor, nn
from torch.nn import functional

from elocute.config.components import PREDICTORS
from elocute.config.marks import FREE, Needs
from elocute.config.section import Component, Fraction, Size, nested
from elocute.data.tokenizers.base import BLANK
from elocute.nn.layers import Dropout, is_traced
from elocute.nn.recurrent import LSTMInitConfig, stacked_lstm

_NOTHING = -1  # what sherpa-onnx puts before the first blank


class PredictorConfig(Component):
    registry = PREDICTORS

    kind: str = "stateless"
    """A stateless predictor sees the last few tokens only. The others are recurrent."""
    width: Size = 320
    """Width of the embedding and the layers."""
    dropout: Annotated[Fraction | None, FREE, Needs("model.dropout")] = None
    """If null, `model.dropout`."""
    history_dropout: Annotated[Fraction, FREE, Needs("model.dropout")] = 0.0
    """How often the joiner must do without the predictor. Keeps the predictor from memorising a
    small corpus."""

    def build(self, classes: int, dropout: float) -> "Predictor":
        raise NotImplementedError


class Predictor(nn.Module):
    """`forward` maps tokens [B, U] to [B, U + 1, width], in which row u has seen u of them."""

    width: int

    def step(self, token: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
        """As `forward`, one token at a time, starting from blank. The state has the batch first."""
        raise NotImplementedError

    def initial_state(self, batch: int) -> Tensor:
        """What `step` takes None for."""
        return torch.zeros_like(self.step(torch.full((batch,), BLANK), None)[1])


class StatelessConfig(PredictorConfig):
    context: Size = 2
    """Tokens that the predictor sees."""

    def build(self, classes: int, dropout: float) -> Predictor:
        return StatelessPredictor(self, classes, dropout)


class StatelessPredictor(Predictor):
    def __init__(self, config: StatelessConfig, classes: int, dropout: float) -> None:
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
        # Not `unfold`, which XLA leaves to the host.
        columns = [history[:, first : first + started.shape[1]] for first in range(self.context)]
        return self.from_context(torch.stack(columns, 2))

    def step(self, token: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
        if state is None:
            state = token.new_full((len(token), self.context), _NOTHING)
        state = torch.cat([state[:, 1:], token[:, None]], 1)
        return self.from_context(state), state

    def initial_state(self, batch: int) -> Tensor:
        return torch.full((batch, self.context), _NOTHING)


def _by_cells(lstm: nn.LSTM, inputs: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
    """On a CPU the module lays its weights out anew at each call, which costs more than a step."""
    with torch.autocast("cpu", enabled=False):
        inputs = inputs.float()
        if state is None:
            state = inputs.new_zeros(len(inputs), 2, lstm.num_layers, lstm.hidden_size)
        layers = []
        for pair, weights in zip(state.unbind(2), lstm.all_weights, strict=True):
            inputs, cell = torch.lstm_cell(inputs, pair.unbind(1), *weights)
            layers.append(torch.stack([inputs, cell], 1))
    return inputs, torch.stack(layers, 2)


def lstm_step(lstm: nn.LSTM, inputs: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
    """The state is [B, 2, layers, width]: hidden and cell."""
    if inputs.is_cpu and not (is_traced() or lstm.proj_size or lstm.training):
        return _by_cells(lstm, inputs, state)
    pair = None if state is None else state.movedim(0, 2).contiguous().unbind(0)
    output, pair = lstm(inputs[:, None], pair)
    return output[:, 0], torch.stack(pair).movedim(2, 0)


class LSTMPredictorConfig(PredictorConfig):
    layers: Size = 1
    """Recurrent layers."""
    init: LSTMInitConfig = nested()

    def build(self, classes: int, dropout: float) -> Predictor:
        return LSTMPredictor(self, classes, dropout)


class LSTMPredictor(Predictor):
    def __init__(self, config: LSTMPredictorConfig, classes: int, dropout: float) -> None:
        super().__init__()
        self.width = config.width
        self.embedding = nn.Embedding(classes, config.width)
        self.lstm = stacked_lstm(config.width, config.width, config.layers, dropout, config.init)
        self.dropout = Dropout(dropout)

    def forward(self, tokens: Tensor) -> Tensor:
        embedded = self.embedding(functional.pad(tokens, (1, 0), value=BLANK))
        return self.dropout(self.lstm(self.dropout(embedded))[0])

    def step(self, token: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
        return lstm_step(self.lstm, self.embedding(token), state)
