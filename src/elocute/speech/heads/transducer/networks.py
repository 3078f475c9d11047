"""What searches and exports need of a transducer."""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor, nn

from elocute.speech.heads.transducer.joiner import Joiner
from elocute.speech.heads.transducer.predictors import Predictor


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
