"""The section `classify`."""

from typing import Annotated, Literal

from elocute.config.marks import FIXED
from elocute.config.section import Amount, Section
from elocute.data.corpus.readers.entries import LABEL_KEYS
from elocute.data.formats.tables import column_name


def column_keys(column: str) -> tuple[str, ...]:
    """A column's name as the readers of tables spell it, and as those of JSON do."""
    return column_name(column), column.strip().lower()


class ClassifyConfig(Section):
    label_column: str | None = None
    """If null, `label`, `class` or `category`."""
    labels: Annotated[list[str], FIXED] = []
    """The classes, in order. If empty, those in the training data, sorted."""
    class_weights: dict[str, Amount] | Literal["balanced"] | None = None
    """Each class's weight in the loss, by name. Others have 1."""
    focal_gamma: Amount = 0.0
    """The focal loss's exponent. 0 is cross-entropy."""

    @property
    def label_keys(self) -> tuple[str, ...]:
        """The keys under which a corpus's entry may have its label."""
        return column_keys(self.label_column) if self.label_column else LABEL_KEYS
