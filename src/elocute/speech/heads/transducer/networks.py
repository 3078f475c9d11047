"""The joiner, and all else that searches and exports need of a transducer."""

from collections.abc import Sequence
from typing import Annotated, Literal, NamedTuple

from torch import Tensor, nn

from elocute.config.marks import FREE, Needs
from elocute.config.section import Fraction, Section, Size
from elocute.speech.heads.transducer.predictors import Predictor


class JoinerConfig(Section):
    width: Size = 320
    """Width at which encoder and predictor are added."""
    activation: Literal["relu", "tanh"] = "relu"
    """Applied to their sum."""
    dropout: Annotated[Fraction, FREE, Needs("model.dropout")] = 0.0
    """Applied after the activation."""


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


class Networks(NamedTuple):
    predictor: Predictor
    joiner: Joiner
    unknown: int
    max_symbols_per_frame: int
    durations: Sequence[int]  # TDT's, whose logits follow the tokens'

    @property
    def classes(self) -> int:
        return self.joiner.output.out_features - len(self.durations)

    def as_module(self) -> nn.Module:
        """So that an exporter finds their weights."""
        return nn.ModuleDict({"predictor": self.predictor, "joiner": self.joiner})

    def step(self, token: Tensor, state: Tensor | None) -> tuple[Tensor, Tensor]:
        """The predictor's, with its output as the joiner takes it."""
        predicted, state = self.predictor.step(token, state)
        return self.joiner.from_predictor(predicted), state
