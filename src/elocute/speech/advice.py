"""Settings that fine-tuning chooses, each with its reason."""

from collections.abc import Sequence
from typing import Any, NamedTuple

PLENTY_HOURS = 100
RATE, FACTORS, FREEZE = "optim.lr", "optim.lr_factors", "train.freeze"
MAX_EPOCHS = "train.max_epochs"
LORA_RANK, LORA_PARTS = "train.lora.rank", "train.lora.parts"
ADAPTER_RANK = 16
_SMALL_WIDTH = 128
_SCRATCH_RATE = 4e-3  # as in the small Conformers' recipes


class Situation(NamedTuple):
    """What the choices depend on, beside the model."""

    hours: float
    """Of training data."""
    is_classifier: bool
    is_new_language: bool
    """The model has no head, or gets most of the letters wrong."""
    known_languages: Sequence[str] = ()
    """Those of the data that the model gets mostly right."""
    keeps_knowledge: bool = False
    """The model is to stay good at what its source could do."""
    uses_lora: bool = False
    """Its source's layers are adapted, and not trained."""


def round_for_display(value: float) -> float:
    """To two significant figures, so that it prints as a person would type it."""
    return float(f"{value:.2g}")


def for_amount(hours: float) -> str:
    """A reason."""
    if hours >= 1:
        return f"for {hours:.1f} h of audio"
    return f"for {round_for_display(60 * hours):g} min of audio"


class Choice(NamedTuple):
    value: Any
    reason: str


class Advice(dict[str, Choice]):
    """By dotted key. A later choice replaces an earlier one, but lists of patterns add up."""

    def add(self, key: str, value: Any, reason: str) -> None:
        if key in (FACTORS, FREEZE) and key in self:
            value, reason = [*self[key].value, *value], f"{self[key].reason}; {reason}"
        self[key] = Choice(value, reason)

    def extend(self, other: "Advice") -> None:
        for key, (value, reason) in other.items():
            self.add(key, value, reason)


def for_small_conformer(width: int, situation: Situation) -> Advice:
    """It has little to bring to a new language, so it learns one as it would from scratch."""
    advice = Advice()
    is_trained_anew = situation.is_new_language and not situation.uses_lora
    if width <= _SMALL_WIDTH and is_trained_anew and not situation.is_classifier:
        reason = "so small a model learns a new language as if from scratch"
        advice.add("optim.name", "muon", reason)
        advice.add(RATE, _SCRATCH_RATE, reason)
    return advice
