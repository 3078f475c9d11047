"""Features on disk: a file for each utterance at each speed."""

import errno
import shutil
import struct
import zlib
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from elocute.data.audio.augment import Augmentation
from elocute.data.audio.contents import file_of
from elocute.data.cache.folder import cache_path, cache_root, new_entry, note_use, report_damage
from elocute.data.cache.keys import cache_key, known_stamp
from elocute.data.example import Example
from elocute.runtime.errors import DataUnavailable
from elocute.runtime.messages import ONCE, log

_VERSION = 3
_SPARED_BYTES = 2 * 2**30  # the disk may hold checkpoints too
_HEAD = struct.Struct("<5q")  # the version, checksum, samples, frames and bins; then come float32s


class FeatureCache:
    def __init__(self, identity: object, speeds: list[float], has_room: bool = True) -> None:
        """`identity` stands for everything except the audio that the features depend on."""
        self._folder = cache_path("features", _VERSION, identity)
        self._speeds = {1.0, *speeds}
        self._has_room = has_room

    def slot(self, example: Example, augmentation: Augmentation | None) -> str | None:
        """None for audio that will never sound the same again. Empty for what is not to be kept."""
        speed = augmentation.speed if augmentation else 1.0
        has_surroundings = augmentation and (augmentation.noise or augmentation.room)
        if speed not in self._speeds or has_surroundings:
            return None
        if not self._has_room:
            return ""
        try:
            source = known_stamp(file_of(example.audio)), example.audio
        except (OSError, DataUnavailable):
            return ""
        name = cache_key(source, example.offset, example.duration, example.channel, speed)
        return f"{self._folder}/{name[:2]}/{name[2:]}"


def _checksum(features: np.ndarray, samples: int) -> int:
    return zlib.crc32(features.data, zlib.crc32(ascii((samples, features.shape)).encode()))


def read_features(slot: str) -> tuple[Tensor, int] | None:
    """The features, and the number of samples that gave them."""
    try:
        with open(slot, "rb", buffering=0) as file:  # noqa: PTH123 (pathlib would double the time)
            _, checksum, samples, frames, bins = _HEAD.unpack(file.read(_HEAD.size))
            features = np.empty((frames, bins), np.float32)
            is_whole = file.readinto(features.data) == features.nbytes
            note_use(file.fileno())
        if is_whole and checksum == _checksum(features, samples):
            return torch.from_numpy(features), samples
    except OSError:
        return None
    except (ValueError, MemoryError, struct.error):
        pass
    report_damage(slot)
    return None


def write_features(slot: str, features: Tensor, samples: int) -> None:
    values = features.cpu().contiguous().numpy()
    try:
        with new_entry(Path(slot)) as file:
            if shutil.disk_usage(file.name).free < _SPARED_BYTES:
                raise OSError(errno.ENOSPC, f"under {_SPARED_BYTES >> 30} GiB is free")
            head = _HEAD.pack(_VERSION, _checksum(values, samples), samples, *values.shape)
            file.write(head + values.tobytes())
    except OSError as error:
        message = "features cannot be kept in %s (%s); training is slower"
        log.warning(message, cache_root(), error.strerror, extra=ONCE)
