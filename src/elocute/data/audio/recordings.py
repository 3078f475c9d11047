"""Audio that a model is asked about, whether it is in a file or in memory."""

import contextlib
import dataclasses
import io
import os
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO, NoReturn, Protocol

import numpy as np
import soxr
from torch import Tensor

from elocute.data.audio.reading import probe, read_audio, read_blocks
from elocute.data.audio.samples import as_mono
from elocute.data.example import Example
from elocute.data.formats import telephone
from elocute.runtime.credentials import hide
from elocute.runtime.errors import ElocuteError

Samples = np.ndarray | Tensor
Audio = (
    str | os.PathLike[str] | bytes | BinaryIO | Samples | tuple[Samples, int] | Mapping[str, Any]
)
"""A file's path, its bytes or a file object; or else samples, `(samples, sample_rate)`, or Hugging
Face's `{"array", "sampling_rate"}`."""
_Bytes = bytes | bytearray | memoryview
_BLOCK_SECONDS = 10
_RATES = range(1000, 10**6)


class Recording(Protocol):
    @property
    def name(self) -> str: ...

    def seconds(self) -> float: ...

    def stored_rate(self) -> int: ...

    def read(self, rate: int) -> np.ndarray: ...

    def blocks(self, rate: int) -> Iterator[np.ndarray]:
        """As `read`, but a few seconds at a time."""

    def channels(self) -> Sequence["Recording"]:
        """Each as a recording of its own."""


@dataclass(frozen=True)
class FileRecording:
    name: str
    offset: float = 0.0
    duration: float | None = None
    channel: int | None = None

    @classmethod
    def of(cls, example: Example) -> "FileRecording":
        return cls(example.audio, example.offset, example.duration, example.channel)

    def seconds(self) -> float:
        return probe(self.name, self.offset, self.duration, self.channel, exact=False).seconds

    def stored_rate(self) -> int:
        return probe(self.name, exact=False).rate

    def read(self, rate: int) -> np.ndarray:
        return read_audio(self.name, rate, self.offset, self.duration, channel=self.channel)

    def blocks(self, rate: int) -> Iterator[np.ndarray]:
        return read_blocks(self.name, rate, self.offset, self.duration, self.channel)

    def channels(self) -> list["FileRecording"]:
        count = probe(self.name, exact=False).channels
        return [dataclasses.replace(self, channel=channel) for channel in range(count)]


def each_channel_of(path: str) -> list[FileRecording]:
    try:
        return FileRecording(path).channels()
    except ElocuteError:  # reading it will say so, and cost no other file its turn
        return [FileRecording(path, channel=0)]


@dataclass(frozen=True)
class ArrayRecording:
    name: str
    samples: np.ndarray
    rate: int
    unmixed: Samples | None = None  # what `samples` was made of

    def seconds(self) -> float:
        return len(self.samples) / self.rate

    def stored_rate(self) -> int:
        return self.rate

    def read(self, rate: int) -> np.ndarray:
        return self.samples if rate == self.rate else soxr.resample(self.samples, self.rate, rate)

    def blocks(self, rate: int) -> Iterator[np.ndarray]:
        samples = self.read(rate)
        size = _BLOCK_SECONDS * rate
        return (samples[start : start + size] for start in range(0, len(samples), size))

    def channels(self) -> list[Recording]:
        if self.unmixed is None or np.ndim(self.unmixed) == 1:
            return [self]
        numbers = range(min(np.shape(self.unmixed)))
        return [ArrayRecording(self.name, as_mono(self.unmixed, x), self.rate) for x in numbers]


@dataclass(frozen=True)
class BytesRecording:
    """A file's contents. It is read through a temporary file, and so exactly as that file is."""

    name: str
    data: _Bytes
    channel: int | None
    suffix: str = ""  # of a file that has no header

    @contextlib.contextmanager
    def _as_file(self) -> Iterator[FileRecording]:
        with tempfile.NamedTemporaryFile(prefix="elocute-", suffix=self.suffix) as file:
            file.write(self.data)
            file.flush()
            try:
                yield FileRecording(file.name, channel=self.channel)
            except ElocuteError as error:
                raise ElocuteError(str(error).replace(file.name, self.name)) from None

    def seconds(self) -> float:
        with self._as_file() as file:
            return file.seconds()

    def stored_rate(self) -> int:
        with self._as_file() as file:
            return file.stored_rate()

    def read(self, rate: int) -> np.ndarray:
        with self._as_file() as file:
            return file.read(rate)

    def blocks(self, rate: int) -> Iterator[np.ndarray]:
        with self._as_file() as file:
            yield from file.blocks(rate)

    def channels(self) -> list[Recording]:
        with self._as_file() as file:
            count = len(file.channels())
        return [dataclasses.replace(self, channel=channel) for channel in range(count)]


@dataclass(frozen=True)
class _Unusable:
    """It fails when it is read, as a damaged file does, and so it costs the others nothing."""

    name: str
    reason: str

    def seconds(self, *_: int) -> NoReturn:
        raise ElocuteError(f"{self.name}: {self.reason}")

    read = blocks = stored_rate = channels = seconds


def rates_of(recordings: Iterable[Recording]) -> Iterator[int]:
    """Of those that can be opened."""
    for recording in recordings:
        with contextlib.suppress(ElocuteError):
            yield recording.stored_rate()


def _is_rate(value: Any) -> bool:
    if isinstance(value, np.ndarray | np.generic | Tensor) and not value.ndim:
        value = value.item()
    return isinstance(value, int | float) and value % 1 == 0 and int(value) in _RATES


def _recording(audio: Any, name: str, rate: Any, channel: int | None) -> Recording:
    if isinstance(audio, FileRecording):
        return audio
    if isinstance(audio, str | os.PathLike):
        return FileRecording(hide(os.fspath(audio)), channel=channel)
    if isinstance(audio, io.TextIOBase):
        return _Unusable(name, 'its file is open as text; open it with "rb"')
    suffix = telephone.suffix_of(str(getattr(audio, "name", "")))
    if hasattr(audio, "read"):
        audio = audio.read()
    if isinstance(audio, _Bytes):
        suffix = f".{suffix}" if suffix in telephone.SUFFIXES else ""
        return BytesRecording(name, audio, channel, suffix)
    if isinstance(audio, Mapping):
        if not {"array", "sampling_rate"} <= audio.keys():
            return _Unusable(name, 'a dict needs the keys "array" and "sampling_rate"')
        audio, rate = audio["array"], audio["sampling_rate"]
    elif isinstance(audio, tuple) and len(audio) == 2:
        audio, rate = audio
    elif not hasattr(audio, "__len__"):
        cure = "give a path, a file's bytes, an array of samples, or (samples, sample_rate)"
        return _Unusable(name, f"it is of type {type(audio).__name__}; {cure}")
    if not _is_rate(rate):
        return _Unusable(name, "give (samples, sample_rate), with a rate such as 16000")
    try:
        return ArrayRecording(name, as_mono(audio, channel), int(rate), audio)
    except (ValueError, ElocuteError) as error:
        return _Unusable(name, str(error))


def recordings_of(audio: Iterable[Audio], rate: int, channel: int | None = None) -> list[Recording]:
    """`rate` is that of the arrays that do not state their own."""
    is_pair = isinstance(audio, tuple) and len(audio) == 2 and _is_rate(audio[1])
    is_file = isinstance(audio, str | os.PathLike | _Bytes) or hasattr(audio, "read")
    if is_pair or is_file or isinstance(audio, Samples | Mapping):
        raise TypeError("give a list of paths or arrays, as [path]")
    return [_recording(x, f"the audio at index {i}", rate, channel) for i, x in enumerate(audio)]
