"""The section `classify`."""

from typing import Annotated, Literal

from elocute.config.marks import FIXED
from elocute.config.section import Amount, Section


class ClassifyConfig(Section):
    label_column: str | None = None
    """If null, `label`, `class` or `category`."""
    labels: Annotated[list[str], FIXED] = []
    """The classes, in order. If empty, those in the training data, sorted."""
    class_weights: dict[str, Amount] | Literal["balanced"] | None = None
    """Each class's weight in the loss, by name. Others have 1."""
    focal_gamma: Amount = 0.0
    """The focal loss's exponent. 0 is cross-entropy."""
