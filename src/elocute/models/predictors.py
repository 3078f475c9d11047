"""What the transducer knows of the tokens so far.

A predictor's `forward` maps tokens [B, U] to [B, U + 1, width], row u having seen u of them.
`step` does the same a token at a time, starting from blank. Its state is one tensor, batch first.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from elocute.config.task import PredictorConfig
from elocute.data.tokenizers import BLANK

_NOTHING = -1  # what sherpa-onnx puts before the first blank


class StatelessPredictor(nn.Module):
    def __init__(self, config: PredictorConfig, classes: int, dropout: float) -> None:
        super().__init__()
        self.context = config.context
        self.embedding = nn.Embedding(classes, config.width)
        self.mix = nn.Linear(config.context * config.width, config.width)
        self.dropout = nn.Dropout(dropout)

    def _from_context(self, context: Tensor) -> Tensor:
        embedded = self.embedding(context.clamp_min(0)) * (context != _NOTHING)[..., None]
        return self.dropout(self.mix(embedded.flatten(-2)).relu())

    def forward(self, tokens: Tensor) -> Tensor:
        started = functional.pad(tokens, (1, 0), value=BLANK)
        history = functional.pad(started, (self.context - 1, 0), value=_NOTHING)
        return self._from_context(history.unfold(1, self.context, 1))

    def step(self, token: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
        if state is None:
            state = token.new_full((len(token), self.context), _NOTHING)
        state = torch.cat([state[:, 1:], token[:, None]], 1)
        return self._from_context(state), state


class LSTMPredictor(nn.Module):
    def __init__(self, config: PredictorConfig, classes: int, dropout: float) -> None:
        super().__init__()
        between_layers = dropout if config.layers > 1 else 0.0
        self.embedding = nn.Embedding(classes, config.width)
        self.lstm = nn.LSTM(
            config.width, config.width, config.layers, batch_first=True, dropout=between_layers
        )
        self.dropout = nn.Dropout(dropout)

    def forward(self, tokens: Tensor) -> Tensor:
        embedded = self.embedding(functional.pad(tokens, (1, 0), value=BLANK))
        return self.dropout(self.lstm(self.dropout(embedded))[0])

    def step(self, token: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
        """The state is [B, 2, layers, width]: hidden and cell."""
        pair = None if state is None else state.movedim(0, 2).contiguous().unbind(0)
        output, pair = self.lstm(self.embedding(token)[:, None], pair)
        return output[:, 0], torch.stack(pair).movedim(2, 0)


PREDICTORS: dict[str, type[StatelessPredictor | LSTMPredictor]] = {
    "stateless": StatelessPredictor,
    "lstm": LSTMPredictor,
}
