"""Encoder, predictor and joiner."""

from typing import cast

import torch
from torch import Tensor, nn

from elocute.config.model import JoinerConfig
from elocute.config.task import TaskConfig
from elocute.data.features import Frontend
from elocute.data.tokenizers import Tokenizer
from elocute.models.lstm import initialize_lstm
from elocute.models.predictors import PREDICTORS, LSTMPredictor
from elocute.models.speech import SpeechModel


class Joiner(nn.Module):
    """Training never calls `forward`: the fused loss takes the two projections and `output`."""

    def __init__(
        self, config: JoinerConfig, encoder_width: int, predictor_width: int, classes: int
    ) -> None:
        super().__init__()
        self.activation = config.activation
        self.from_encoder = nn.Linear(encoder_width, config.width)
        self.from_predictor = nn.Linear(predictor_width, config.width)
        self.output = nn.Linear(config.width, classes)

    def forward(self, enc: Tensor, pred: Tensor) -> Tensor:
        """Logits, from inputs that are projected already."""
        total = enc + pred
        return self.output(total.tanh() if self.activation == "tanh" else total.relu())


class Transducer(SpeechModel):
    def __init__(
        self, config: TaskConfig, tokenizer: Tokenizer, frontend: Frontend | None = None
    ) -> None:
        super().__init__(config, frontend)
        self.tokenizer = tokenizer
        model = config.model
        classes = len(tokenizer)
        dropout = model.rate(model.predictor.dropout)
        self.predictor = PREDICTORS[model.predictor.kind](model.predictor, classes, dropout)
        if isinstance(self.predictor, LSTMPredictor):
            initialize_lstm(self.predictor.lstm, model.lstm_init)
        widths = self.encoder.width, self.predictor.width
        self.joiner = Joiner(model.joiner, *widths, classes)
        self._history_dropout = model.predictor.history_dropout if model.dropout else 0.0
        self._joiner_dropout = model.joiner.dropout if model.dropout else 0.0

        # Heads that only training uses.
        pruned = config.loss.mode == "pruned"
        self.ctc = nn.Linear(widths[0], classes) if config.loss.ctc_weight else None
        self.cheap_joiner = nn.ModuleList(nn.Linear(width, classes) for width in widths if pruned)

    @property
    def joiner_dropout(self) -> float:
        return self._joiner_dropout if self.training else 0.0

    @torch.no_grad()
    def start_from_prior(self, counts: Tensor) -> None:
        """Sets the output biases to how often each symbol occurs, blank included.

        Otherwise the first steps teach the encoder to say "blank" whatever it hears, and on a small
        corpus it may never recover.
        """
        log_prior = (counts + 1).log() - (counts + 1).log().mean()
        for head in (self.joiner.output, self.ctc, *self.cheap_joiner[:1]):
            if head is not None:
                cast(nn.Linear, head).bias.copy_(log_prior)

    def predict(self, tokens: Tensor) -> Tensor:
        predicted = self.predictor(tokens)
        if self.training and self._history_dropout:
            draws = torch.rand(*predicted.shape[:2], 1, device=predicted.device)
            predicted = predicted * (draws >= self._history_dropout)
        return predicted
