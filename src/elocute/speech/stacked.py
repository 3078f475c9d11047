"""An encoder that can be run in two parts, so that training need not repeat the lower one."""

from typing import Annotated, ClassVar, Self

from pydantic import model_validator
from torch import Tensor, nn

from elocute.config.marks import OPTIMIZER_STATE
from elocute.config.section import Count, Size
from elocute.speech.encoder import Encoder, EncoderConfig

LARGE_WIDTH = 512  # a narrower model is quick in float32, and more easily hurt by rounding


class StackedConfig(EncoderConfig):
    block_frame_rate: ClassVar[float]  # for a second of audio, with its usual features

    blocks: Size
    frozen_blocks: Annotated[Count, OPTIMIZER_STATE] = 0
    """So many of the lowest blocks are frozen, with all that comes before them. `data.cache` then
    keeps their output, and SpecAugment masks that."""

    @model_validator(mode="after")
    def _has_those_blocks(self) -> Self:
        if self.frozen_blocks > self.blocks:
            raise ValueError(f"frozen_blocks is {self.frozen_blocks}, of only {self.blocks} blocks")
        return self


class StackedEncoder(Encoder):
    """`upper` after `lower` is `encode`, at any `depth` from 1 to the number of its blocks."""

    blocks: nn.ModuleList

    def stem(self) -> list[nn.Module]:
        """The layers before the first block."""
        raise NotImplementedError

    def lower(self, normalized: Tensor, depth: int) -> Tensor:
        """One utterance's features [T, F] -> what that many blocks make of them, [T', width]."""
        raise NotImplementedError

    def upper(self, lower: Tensor, counts: Tensor, depth: int) -> Tensor:
        """A padded batch of those -> the encoder's frames. `counts` are on the host."""
        raise NotImplementedError
