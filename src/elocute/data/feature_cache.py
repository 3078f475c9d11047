"""Features on disk: a file for each utterance at each speed."""

from pathlib import Path

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from elocute.data.audio import file_of
from elocute.data.augment import Augmentation
from elocute.data.cache import cache_path, stamp
from elocute.data.example import Example
from elocute.files import appearing_whole

_VERSION = 1


class FeatureCache:
    def __init__(self, identity: object, speeds: list[float]) -> None:
        """`identity` stands for all that the features depend on, but for the audio."""
        self._identity, self._speeds = identity, {1.0, *speeds}

    def slot(self, example: Example, augmentation: Augmentation | None) -> Path | None:
        """None for audio that will never sound the same again, or that is gone."""
        speed = augmentation.speed if augmentation else 1.0
        if speed not in self._speeds or (
            augmentation and (augmentation.noise or augmentation.room)
        ):
            return None
        try:
            source = stamp(file_of(example.audio)), example.audio, example.offset, example.duration
        except OSError:
            return None
        return cache_path("features", _VERSION, self._identity, source, speed)


def read_features(slot: Path) -> tuple[Tensor, int] | None:
    """The features, and the number of samples that gave them."""
    try:
        stored = safetensors.torch.load(slot.read_bytes())
    except (OSError, safetensors.SafetensorError):
        return None
    return stored["features"], int(stored["samples"])


def write_features(slot: Path, features: Tensor, samples: int) -> None:
    stored = {"features": features.cpu().contiguous(), "samples": torch.tensor(samples)}
    with appearing_whole(slot) as file:
        file.write(safetensors.torch.save(stored))
