"""The section `pretrain`: what is masked, and what is asked of a row's sentences."""

from typing import Annotated, Literal, NamedTuple

from pydantic import Field

from elocute.config.marks import FIXED, among
from elocute.config.section import Location, Section


class ObjectiveConfig(Section):
    masking: Literal["token", "word", "span"] = "word"
    """What is masked together. A span is one, two or three words, with odds of 6 : 3 : 2."""
    mask_fraction: Annotated[float, Field(gt=0, lt=1)] = 0.15
    """The fraction of a row's tokens that is predicted."""
    phrases: Annotated[Location | None, among("masking", "word", "span")] = None
    """Phrases and entities, one to a line, each of which counts as one word in plain text."""
    sentence_task: Annotated[Literal["none", "next_sentence", "reorder"], FIXED] = "next_sentence"
    """BERT's two-way task, or ERNIE's 33-way one."""


class RowFormat(NamedTuple):
    """All that decides how text becomes rows, but for the vocabulary."""

    objective: ObjectiveConfig
    max_length: int
    types: int  # how many sentence types the model has
