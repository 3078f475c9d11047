"""An audio file, opened by the decoder that reads it whole and right.

libsndfile is quick and can seek, so it takes what it can. FFmpeg takes the rest.
"""

import contextlib
import functools
import io
import os
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, cast

import numpy as np
import soundfile

from elocute.data import headers
from elocute.data.cache import Stamp, cache_path
from elocute.data.channels import mono
from elocute.data.contents import contents_of, known_stamp
from elocute.data.members import Member, as_member, member_at
from elocute.data.paged import PagedEntry
from elocute.errors import DataUnavailable, ElocuteError
from elocute.ranges import RangeFile
from elocute.urls import is_url

BLOCK_SECONDS = 10
_SYSTEM_ERROR = 2  # libsndfile's code
_UNKNOWN_LENGTH = 2**62
_HEADER_ROOM = 2**14
_READ_WHOLE_BYTES = 2**23
_BUFFER_BYTES = 2**18
_MP3_SLACK_SECONDS = (-0.03, 0.1)  # how far libsndfile's estimate of a length may be off
_DECODED_HEAD = struct.Struct("<I")  # the sample rate; 16-bit samples follow
_FULL_SCALE = 2**15


class Outline(NamedTuple):
    samples: int
    rate: int
    channels: int

    @property
    def seconds(self) -> float:
        return self.samples / self.rate


def _undecodable(path: str, detail: object) -> ElocuteError:
    return ElocuteError(f"{path} cannot be decoded ({detail}); replace it, or remove it")


@contextlib.contextmanager
def _bytes_of(member: Member, headers_only: bool = False) -> Iterator[BinaryIO]:
    """A decoder would take a failed read for the end of the file, so the error is raised here."""
    contents = contents_of(member.file, member.packing)
    if member.size <= _READ_WHOLE_BYTES and not headers_only:
        data = contents.read(member.start, member.size)
        if len(data) < member.size:
            raise DataUnavailable(f"{member.file} has become shorter")
        yield io.BytesIO(data)
        return
    failures: list[Exception] = []

    def read_range(start: int, size: int) -> bytes:
        try:
            return b"" if failures else contents.read(start, size)
        except (OSError, ElocuteError) as error:
            failures.append(error)
            return b""

    file = RangeFile(read_range, member.size, member.start)
    try:
        yield cast(BinaryIO, file if headers_only else io.BufferedReader(file, _BUFFER_BYTES))
    finally:
        if failures:
            raise failures[0]


class SeekableTrack:
    def __init__(self, path: str, file: soundfile.SoundFile) -> None:
        self._path = path
        self._file = file

    def outline(self) -> Outline:
        return Outline(self._file.frames, self._file.samplerate, self._file.channels)

    def check_end(self) -> None:
        """Decodes the last sample, so that a truncated file is noticed."""
        file = self._file
        if file.frames and file.seekable() and file.format != "MP3":  # its length is an estimate
            file.seek(file.frames - 1)
            file.read(1)

    def blocks(
        self, offset: float, duration: float | None, channel: int | None, at_once: bool
    ) -> Iterator[tuple[np.ndarray, int]]:
        """Mono samples, each block with the sample rate."""
        rate = self._file.samplerate
        start, count = span_in(self.outline(), offset, duration, self._path)
        if start:
            self._file.seek(start)
        size = max(count, 1) if at_once else BLOCK_SECONDS * rate
        for done in range(0, count, size):
            block = self._file.read(min(size, count - done), dtype="float32", always_2d=True)
            yield mono(block, channel, self._path), rate


def span_in(outline: Outline, offset: float, duration: float | None, path: str) -> tuple[int, int]:
    """The first sample, and how many there are."""
    start = round(offset * outline.rate)
    if start and start >= outline.samples:
        raise PastTheEnd(
            f"the offset, {offset:g} s, is past the end of {path}, which lasts "
            f"{outline.seconds:g} s; give times in seconds, or correct them"
        )
    wanted = outline.samples if duration is None else round(duration * outline.rate)
    return start, min(outline.samples - start, wanted)


class PastTheEnd(ElocuteError):
    """The recording is sound, but a segment of it is not."""


@contextlib.contextmanager
def _ffmpeg_on(path: str) -> Iterator[tuple[Any, BinaryIO]]:
    from elocute.data import ffmpeg  # PyAV is slow to import

    try:
        with _bytes_of(as_member(path)) as file:
            yield ffmpeg, file
    except ffmpeg.Undecodable as error:
        raise _undecodable(path, error) from None


@functools.lru_cache(maxsize=1024)
def _outline_by_packets(path: str, stamp: Stamp) -> Outline:
    with _ffmpeg_on(path) as (ffmpeg, file):
        seconds, rate, channels = ffmpeg.outline(file)
    return Outline(round(seconds * rate), rate, channels)


def _in_blocks(pieces: Iterable[np.ndarray], size: int) -> Iterator[np.ndarray]:
    held: list[np.ndarray] = []
    count = 0
    for piece in pieces:
        held.append(piece)
        count += len(piece)
        if count >= size:
            yield np.concatenate(held)
            held, count = [], 0
    if held:
        yield np.concatenate(held)


class StreamedTrack:
    """It can be decoded only from its start. For segments that is done once, into the cache."""

    def __init__(self, path: str, stamp: Stamp) -> None:
        self._path = path
        self._stamp = stamp

    def outline(self) -> Outline:
        """The length may be off by a packet."""
        return _outline_by_packets(self._path, self._stamp)

    def counted_outline(self) -> Outline:
        with _ffmpeg_on(self._path) as (ffmpeg, file), ffmpeg.decoding(file) as decoded:
            rate, channels, pieces = decoded
            return Outline(sum(map(len, pieces)), rate, channels)

    def _stream(self, channel: int | None) -> Iterator[tuple[np.ndarray, int]]:
        with _ffmpeg_on(self._path) as (ffmpeg, file), ffmpeg.decoding(file) as (rate, _, pieces):
            for block in _in_blocks(pieces, BLOCK_SECONDS * rate):
                yield mono(block, channel, self._path), rate

    def decoded(self, channel: int | None) -> PagedEntry:
        def make() -> Iterator[bytes]:
            for number, (block, rate) in enumerate(self._stream(channel)):
                whole = np.rint(block * _FULL_SCALE).clip(-_FULL_SCALE, _FULL_SCALE - 1)
                yield (b"" if number else _DECODED_HEAD.pack(rate)) + whole.astype("<i2").tobytes()

        return PagedEntry(cache_path("decoded", self._stamp, self._path, channel), make)

    def blocks(
        self, offset: float, duration: float | None, channel: int | None, at_once: bool
    ) -> Iterator[tuple[np.ndarray, int]]:
        if not offset and duration is None:
            yield from self._stream(channel)
            return
        decoded = self.decoded(channel)
        (rate,) = _DECODED_HEAD.unpack(decoded.read(0, _DECODED_HEAD.size))
        outline = Outline((decoded.size() - _DECODED_HEAD.size) // 2, rate, 1)
        start, count = span_in(outline, offset, duration, self._path)
        size = BLOCK_SECONDS * rate
        for done in range(0, count, size):
            data = decoded.read(
                _DECODED_HEAD.size + 2 * (start + done), 2 * min(size, count - done)
            )
            yield np.frombuffer(data, "<i2") / np.float32(_FULL_SCALE), rate


@functools.lru_cache(maxsize=4096)
def _is_chained_ogg(stamp: Stamp) -> bool:
    with Path(stamp[0]).open("rb") as file:
        return headers.is_chained_ogg(file, file.read(headers.HEAD_BYTES))


def _knows_length(sound: soundfile.SoundFile, path: str, stamp: Stamp, size: int) -> bool:
    """libsndfile stops at the length that it expects, whatever follows."""
    if sound.frames >= _UNKNOWN_LENGTH or (not sound.frames and size > _HEADER_ROOM):
        return False
    if sound.format == "OGG":
        return path != stamp[0] or is_url(path) or not _is_chained_ogg(stamp)
    if sound.format == "MP3":
        least, most = _MP3_SLACK_SECONDS
        excess = sound.frames / sound.samplerate - _outline_by_packets(path, stamp).seconds
        return least <= excess <= most
    return True


def _seekable(
    path: str, file: BinaryIO, stamp: Stamp, size: int, is_on_disk: bool
) -> soundfile.SoundFile | None:
    is_as_listed = headers.mp3_size_is_as_listed(file, file.read(headers.HEAD_BYTES), size)
    if is_as_listed is False:
        return None
    file.seek(0)
    try:
        # As bytes, since a name from an old archive need not be UTF-8.
        sound = soundfile.SoundFile(os.fsencode(path) if is_on_disk else file)
    except (soundfile.SoundFileError, TypeError) as error:  # TypeError: a headerless `.raw`
        if getattr(error, "code", None) == _SYSTEM_ERROR:
            raise DataUnavailable(f"{path} could not be read just now") from None
        return None
    if is_as_listed or _knows_length(sound, path, stamp, size):
        return sound
    sound.close()
    return None


def _is_gone_alone(file: Path) -> bool:
    with contextlib.suppress(OSError), os.scandir(file.parent) as entries:
        has_neighbours = any(x.name.endswith(file.suffix) and x.is_file() for x in entries)
        return has_neighbours and not file.is_file()
    return False


@contextlib.contextmanager
def storage_faults(path: str) -> Iterator[None]:
    """Tells a fault of the storage, which may pass, from a fault of this one recording."""
    try:
        yield
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        was_deleted = not member_at(path) and _is_gone_alone(Path(path))
        kind = ElocuteError if was_deleted else DataUnavailable
        raise kind(f"there is no audio file {path}") from None
    except OSError as error:
        where = error.filename if error.filename not in (None, path) else "it"
        raise DataUnavailable(f"{path} cannot be read ({where}: {error.strerror})") from None


@contextlib.contextmanager
def opened(path: str, headers_only: bool = False) -> Iterator[SeekableTrack | StreamedTrack]:
    with storage_faults(path), contextlib.ExitStack() as stack:
        member = as_member(path)
        stamp = known_stamp(member.file)
        is_on_disk = member.file == path and not is_url(path)
        source = Path(path).open("rb") if is_on_disk else _bytes_of(member, headers_only)  # noqa: SIM115
        sound = _seekable(path, stack.enter_context(source), stamp, member.size, is_on_disk)
        if sound is None:
            yield StreamedTrack(path, stamp)
            return
        try:
            with sound:
                yield SeekableTrack(path, sound)
        except soundfile.SoundFileError as error:
            if getattr(error, "code", None) == _SYSTEM_ERROR:
                raise DataUnavailable(f"{path} could not be read just now") from None
            detail = str(getattr(error, "error_string", error))
            raise _undecodable(path, detail.removeprefix("Error : ").rstrip(".")) from None
