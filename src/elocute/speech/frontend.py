"""What a feature extractor is."""

from pathlib import Path
from typing import Annotated, ClassVar, Protocol

import torch
from pydantic import Field
from torch import Tensor, nn

from elocute.config.components import FEATURES
from elocute.config.marks import HABIT, SHAPE
from elocute.config.section import Component
from elocute.task.graph import BATCH_AXIS, Function, Graph, sample_lengths


class FeaturesConfig(Component):
    """The keys under `features`. Register a subclass to add a feature extractor."""

    registry = FEATURES
    default_effect = SHAPE
    files: ClassVar[tuple[str, ...]] = ()  # that a run copies from `model.init` for `build`

    kind: str = "kaldi"
    """A log-mel filterbank, or a part of the wav2vec2 model that `model.init` names."""
    sample_rate: Annotated[int, Field(ge=4000, le=192_000)] = 16_000
    """Audio is resampled to this."""
    trim_silence: Annotated[bool, HABIT] = False
    """Cut off what is 60 dB below the loudest part, at either end."""

    def build(self, folder: Path, dropout: float) -> "Frontend":
        """`folder` holds `files`, and `dropout` is the model's rate."""
        raise NotImplementedError


class FeatureStream(Protocol):
    def accept(self, samples: Tensor, is_last: bool) -> Tensor:
        """The frames [T, bins] that these samples complete."""


class Frontend(nn.Module):
    """`forward` maps samples [B, N] and their lengths to features [B, frames, bins] and theirs."""

    bins: int
    """Values in each frame."""
    hop: int
    """Samples from one frame to the next."""
    is_pretrained = False  # its frames are an encoder's already, and need less subsampling
    is_padded = False  # it pads every utterance to a window of one length
    takes_host_lengths = False  # it would otherwise wait for a GPU to give them back
    sherpa_features: str | None = None  # which of sherpa-onnx's own extractors computes them too

    def __init__(self, config: FeaturesConfig) -> None:
        super().__init__()
        self.sample_rate = config.sample_rate
        self.trims_silence = config.trim_silence

    def frame_counts(self, sample_counts: Tensor) -> Tensor:
        """How many frames each utterance gives."""
        raise NotImplementedError

    def input_device(self, model_device: torch.device) -> torch.device:
        """Where it wants its samples."""
        return model_device

    def stream(self) -> FeatureStream | None:
        """None if its features depend on the whole utterance."""
        return None

    def for_export(self) -> "Frontend":
        """The same function of a padded batch, in operations that other runtimes have."""
        return self

    def sample_audio(self, batch: int, length: int) -> tuple[Tensor, Tensor]:
        """Noise and its lengths, to try an export on."""
        count = length * 4 * self.hop + 37
        return 0.1 * torch.randn(batch, count), sample_lengths(batch, count)

    def graph(self) -> Graph:
        """`features.onnx`."""
        return Graph(
            "features",
            Function(self.for_export(), lambda frontend, *inputs: frontend(*inputs)),
            {"audio": {0: "batch", 1: "samples"}, "audio_lens": BATCH_AXIS},
            {"x": {0: "batch", 1: "frames"}, "x_lens": BATCH_AXIS},
            self.sample_audio,
            is_quantizable=False,
        )
