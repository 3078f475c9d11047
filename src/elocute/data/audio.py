"""Audio files -> mono float32 samples at a chosen rate."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import soundfile
import soxr

from elocute.errors import ElocuteError


@contextlib.contextmanager
def _opened(path: str) -> Iterator[soundfile.SoundFile]:
    try:
        with soundfile.SoundFile(path) as file:
            yield file
    except (soundfile.SoundFileError, TypeError) as error:  # TypeError: headerless `.raw`
        if not Path(path).is_file():
            raise ElocuteError(f"there is no audio file {path}") from None
        detail = str(getattr(error, "error_string", error)).removeprefix("Error : ").rstrip(".")
        raise ElocuteError(
            f"{path} cannot be decoded ({detail}); replace it, or convert it to WAV or FLAC"
        ) from None


def _span(file: soundfile.SoundFile, offset: float, duration: float | None) -> tuple[int, int]:
    start = round(offset * file.samplerate)
    if start and start >= file.frames:
        raise ElocuteError(
            f"the offset, {offset:g} s, is past the end of {file.name}, "
            f"which lasts {file.frames / file.samplerate:g} s"
        )
    available = file.frames - start
    return start, available if duration is None else min(
        available, round(duration * file.samplerate)
    )


def probe(path: str, offset: float = 0.0, duration: float | None = None) -> tuple[float, int, int]:
    """Seconds, sample rate and channels. Decodes the last sample, which a truncated file lacks."""
    with _opened(path) as file:
        start, count = _span(file, offset, duration)
        if count and file.seekable() and file.format != "MP3":  # an MP3's length is an estimate
            file.seek(start + count - 1)
            file.read(1)
        return count / file.samplerate, file.samplerate, file.channels


def read_audio(
    path: str, rate: int, offset: float = 0.0, duration: float | None = None, speed: float = 1.0
) -> np.ndarray:
    with _opened(path) as file:
        start, count = _span(file, offset, duration)
        if start:
            file.seek(start)
        channels = file.read(count, dtype="float32", always_2d=True)
        own_rate = file.samplerate * speed
    samples = channels[:, 0] if channels.shape[1] == 1 else channels.mean(axis=1)
    return samples if own_rate == rate else soxr.resample(samples, own_rate, rate)
