"""Audio files -> mono float32 samples at a chosen rate."""

import contextlib
import io
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import soundfile
import soxr

from elocute.errors import DataUnavailable, ElocuteError

_SYSTEM_ERROR = 2  # libsndfile's code
SUFFIXES = frozenset(
    ".wav .flac .ogg .oga .opus .mp3 .m4a .mp4 .aac .webm .wma .aif .aiff .au .caf .sph".split()
)
_MEMBER = re.compile(r"(.*?)#(\d+)\+(\d+)/.*", re.DOTALL)
# By their first bytes. FFmpeg is told the format, so that it never follows a playlist.
_CONTAINERS = {
    rb"....ftyp": "mov",
    rb"\x1aE\xdf\xa3": "matroska",
    rb"0&\xb2u": "asf",
    rb"\xff[\xf0\xf1\xf8\xf9]": "aac",
    rb"NIST_1A": "nistsphere",
}
_SILENCE_WINDOW = 2048
_SILENCE_DB = 60


class AudioInfo(NamedTuple):
    seconds: float
    sample_rate: int
    channels: int


def member(archive: Path | str, start: int, size: int, name: str) -> str:
    """A path, for the functions here, to audio that lies within another file."""
    return f"{archive}#{start}+{size}/{name}"


def file_of(path: str) -> str:
    return match[1] if (match := _MEMBER.fullmatch(path)) else path


def file_bytes(path: str) -> bytes:
    match = _MEMBER.fullmatch(path)
    with Path(file_of(path)).open("rb") as file:
        file.seek(int(match[2]) if match else 0)
        return file.read(int(match[3]) if match else -1)


def _through_ffmpeg(source: str | io.BytesIO) -> io.BytesIO | None:
    """A WAV file's bytes, for the containers that libsndfile does not know."""
    with Path(source).open("rb") if isinstance(source, str) else source as file:
        file.seek(0)
        start = file.read(8)
        kind = next((k for sign, k in _CONTAINERS.items() if re.match(sign, start, re.S)), None)
        if kind is None:
            return None
        import av

        file.seek(0)
        wav = io.BytesIO()
        to_float = av.AudioResampler("fltp")
        try:
            with av.open(file, "r", format=kind) as container:
                rate = container.streams.audio[0].rate
                with soundfile.SoundFile(wav, "w", rate, 1, "FLOAT", format="W64") as out:
                    for frame in container.decode(audio=0):
                        for converted in to_float.resample(frame):
                            out.write(converted.to_ndarray().mean(axis=0))
        except (av.FFmpegError, IndexError, ValueError):
            return None
    wav.seek(0)
    return wav


def _is_gone_alone(file: Path) -> bool:
    with contextlib.suppress(OSError), os.scandir(file.parent) as entries:
        has_neighbours = any(x.name.endswith(file.suffix) and x.is_file() for x in entries)
        return has_neighbours and not file.is_file()
    return False


def _check_readable(path: str) -> None:
    """Tells a fault of the storage, which may pass, from a fault of this one recording."""
    try:
        file_bytes(path)
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        was_deleted = file_of(path) == path and _is_gone_alone(Path(path))
        kind = ElocuteError if was_deleted else DataUnavailable
        raise kind(f"there is no audio file {path}") from None
    except OSError as error:
        raise DataUnavailable(f"{path} cannot be read ({error.strerror})") from None


@contextlib.contextmanager
def _opened(path: str) -> Iterator[soundfile.SoundFile]:
    try:
        source: Any = io.BytesIO(file_bytes(path)) if _MEMBER.fullmatch(path) else path
        try:
            # As bytes, since a name from an old archive need not be UTF-8.
            file = soundfile.SoundFile(os.fsencode(source) if isinstance(source, str) else source)
        except soundfile.SoundFileError:
            if (wav := _through_ffmpeg(source)) is None:
                raise
            file = soundfile.SoundFile(wav)
        with file:
            yield file
    except (soundfile.SoundFileError, OSError, TypeError) as error:  # TypeError: headerless `.raw`
        _check_readable(path)
        if isinstance(error, OSError) or getattr(error, "code", None) == _SYSTEM_ERROR:
            raise DataUnavailable(f"{path} could not be read just now") from None
        detail = str(getattr(error, "error_string", error)).removeprefix("Error : ").rstrip(".")
        raise ElocuteError(
            f"{path} cannot be decoded ({detail}); replace it, or convert it to WAV or FLAC"
        ) from None


@contextlib.contextmanager
def _at_span(
    path: str, offset: float, duration: float | None
) -> Iterator[tuple[soundfile.SoundFile, int]]:
    """The file, positioned at the span's start, and the number of samples in the span."""
    with _opened(path) as file:
        start = round(offset * file.samplerate)
        if start and start >= file.frames:
            raise ElocuteError(
                f"the offset, {offset:g} s, is past the end of {path}, "
                f"which lasts {file.frames / file.samplerate:g} s"
            )
        if start:
            file.seek(start)
        wanted = file.frames if duration is None else round(duration * file.samplerate)
        yield file, min(file.frames - start, wanted)


def _mono(file: soundfile.SoundFile, count: int) -> np.ndarray:
    channels = file.read(count, dtype="float32", always_2d=True)
    return channels[:, 0] if channels.shape[1] == 1 else channels.mean(axis=1)


def probe(path: str, offset: float = 0.0, duration: float | None = None) -> AudioInfo:
    """Also decodes the last sample, so that a truncated file is noticed."""
    with _at_span(path, offset, duration) as (file, count):
        if count and file.seekable() and file.format != "MP3":  # an MP3's length is an estimate
            file.seek(count - 1, soundfile.SEEK_CUR)
            file.read(1)
        return AudioInfo(count / file.samplerate, file.samplerate, file.channels)


def read_audio(
    path: str, rate: int, offset: float = 0.0, duration: float | None = None, speed: float = 1.0
) -> np.ndarray:
    with _at_span(path, offset, duration) as (file, count):
        samples = _mono(file, count)
        played_rate = file.samplerate * speed
    return samples if played_rate == rate else soxr.resample(samples, played_rate, rate)


def read_blocks(
    path: str, rate: int, offset: float = 0.0, duration: float | None = None
) -> Iterator[np.ndarray]:
    """As `read_audio`, but ten seconds at a time."""
    with _at_span(path, offset, duration) as (file, count):
        resampler = soxr.ResampleStream(file.samplerate, rate, 1)
        size = 10 * file.samplerate
        for done in range(0, count, size):
            block = _mono(file, min(size, count - done))
            is_last = done + size >= count
            yield block if file.samplerate == rate else resampler.resample_chunk(block, is_last)


def moving_power(samples: np.ndarray, window: int) -> np.ndarray:
    """The mean square of each run of `window` samples."""
    totals = np.concatenate([[0], np.cumsum(np.square(samples, dtype=np.float64))])
    return (totals[window:] - totals[:-window]) / window


def sounding(samples: np.ndarray) -> slice:
    """Where the audio is, without the silence at its two ends."""
    if len(samples) <= _SILENCE_WINDOW:
        return slice(0, len(samples))
    power = moving_power(samples, _SILENCE_WINDOW)
    loud = np.flatnonzero(~(power < power.max() * 10 ** (-_SILENCE_DB / 10)))
    return slice(int(loud[0]), int(loud[-1]) + _SILENCE_WINDOW)


def files_under(folder: Path) -> list[Path]:
    """Every file, in a fixed order. Hidden ones, such as macOS's `._` files, are left out."""
    files = []
    seen = {folder.resolve()}
    waiting = [folder]
    while waiting:
        for path in waiting.pop().iterdir():
            if path.name.startswith("."):
                continue
            if not path.is_dir():
                files.append(path)
            elif path.resolve() not in seen:  # links may form a loop
                seen.add(path.resolve())
                waiting.append(path)
    return sorted(files)


def recordings_among(files: list[Path]) -> list[Path]:
    return [file for file in files if file.suffix.lower() in SUFFIXES]
