"""The joiner, which scores each token from a frame and a history."""

from typing import Annotated, Literal

from torch import Tensor, nn

from elocute.config.marks import FREE, Needs
from elocute.config.section import Fraction, Section, Size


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
