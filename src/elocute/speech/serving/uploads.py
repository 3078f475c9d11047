"""An uploaded file as a recording. It is read as `transcribe` reads a file, but within limits."""

import contextlib
import dataclasses
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np

from elocute.data.audio.reading import probe, read_blocks
from elocute.data.audio.recordings import ArrayRecording, Recording
from elocute.data.audio.tracks import Outline
from elocute.data.formats import telephone
from elocute.runtime.errors import ElocuteError
from elocute.speech.serving.errors import ApiError

_NAME = "the file"
_COMMAND_CURES = re.compile(r"; (replace it, or remove it|give --.*)$")  # no use to a client
# Audio is decoded ten seconds at a time, and these keep so much of it small.
_LOWEST_RATE = 4000
_MOST_SAMPLES_A_SECOND = 8 * 192_000  # over all channels


def _too_long(most_seconds: float) -> ApiError:
    message = (
        f"the audio is longer than the server's limit of {most_seconds:g} s (--max-seconds); "
        "send it in parts"
    )
    return ApiError(413, "audio_too_long", message, "file")


@dataclasses.dataclass(frozen=True)
class Upload:
    """A `Recording` that counts its samples as they are decoded, since a header may lie."""

    path: str
    outline: Outline
    most_seconds: float
    check: Callable[[], None]
    """Raises if the audio is no longer wanted."""
    channel: int | None = None
    name: str = _NAME

    def seconds(self) -> float:
        return self.outline.seconds

    def stored_rate(self) -> int:
        return self.outline.rate

    def read(self, rate: int) -> np.ndarray:
        return np.concatenate([np.zeros(0, np.float32), *self.blocks(rate)])

    def blocks(self, rate: int) -> Iterator[np.ndarray]:
        count = 0
        for block in read_blocks(self.path, rate, channel=self.channel):
            self.check()
            count += len(block)
            if count > self.most_seconds * rate + 1:
                raise _too_long(self.most_seconds)
            yield block

    def channels(self) -> list[Recording]:
        return [dataclasses.replace(self, channel=x) for x in range(self.outline.channels)]

    def loaded(self, rate: int, whole_seconds: float) -> Recording:
        """Its samples, if it is truly so short. Else it stays as it is, to be read in blocks."""
        if self.seconds() > whole_seconds:
            return self
        blocks = [np.zeros(0, np.float32)]
        for block in self.blocks(rate):
            blocks.append(block)
            if (seconds := sum(map(len, blocks)) / rate) > whole_seconds + 1:
                outline = self.outline._replace(samples=round(seconds * self.outline.rate))
                return dataclasses.replace(self, outline=outline)
        return ArrayRecording(self.name, np.concatenate(blocks), rate)


@contextlib.contextmanager
def _as_path(data: BinaryIO, suffix: str) -> Iterator[str]:
    """The readers take a path. On Linux this one links to memory, so no audio reaches a disk."""
    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="elocute-"))
        path = Path(folder, f"upload{suffix}")
        if hasattr(os, "memfd_create"):
            descriptor = os.memfd_create("upload")
            stack.callback(os.close, descriptor)
            path.symlink_to(f"/proc/self/fd/{descriptor}")
        with data, path.open("wb") as file:
            shutil.copyfileobj(data, file)
        yield str(path)


def _check_outline(outline: Outline, most_seconds: float) -> None:
    _, rate, channels = outline
    if rate < _LOWEST_RATE or rate * channels > _MOST_SAMPLES_A_SECOND:
        message = f"the audio has {channels} channel(s) at {rate:,} Hz; convert it to 16 kHz mono"
        raise ApiError(400, "invalid_audio", message, "file")
    if outline.seconds > most_seconds:
        raise _too_long(most_seconds)


@contextlib.contextmanager
def open_upload(
    data: BinaryIO, file_name: str, most_seconds: float, check: Callable[[], None]
) -> Iterator[Upload]:
    """Closes `data`. Of the client's name for it, only the suffix of a headerless file is used."""
    suffix = telephone.suffix_of(file_name)
    is_headerless = suffix in (*telephone.SUFFIXES, *telephone.OF_ANY_CODING)
    with _as_path(data, f".{suffix}" if is_headerless else "") as path:
        try:
            outline = probe(path, exact=False)
            _check_outline(outline, most_seconds)
            yield Upload(path, outline, most_seconds, check)
        except ElocuteError as error:
            message = _COMMAND_CURES.sub("", str(error).replace(path, _NAME))
            raise ApiError(400, "invalid_audio", message, "file") from None
