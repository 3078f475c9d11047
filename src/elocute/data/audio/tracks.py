"""An audio file, opened by the decoder that reads it whole and right.

libsndfile is quick and can seek, so it takes what it can. FFmpeg takes the rest.
"""

import contextlib
import functools
import io
import itertools
import os
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, cast

import numpy as np
import soundfile

from elocute.data.audio import headers, sound_tracks
from elocute.data.audio.contents import Member, as_member, contents_of, member_at
from elocute.data.audio.samples import Rescaler, check_channel, full_scale, mono
from elocute.data.cache.folder import cache_path
from elocute.data.cache.keys import Stamp, known_stamp
from elocute.data.cache.paged import PagedEntry
from elocute.data.formats import telephone
from elocute.io.urls import is_url
from elocute.runtime.errors import DataUnavailable, ElocuteError

BLOCK_SECONDS = 10
_SYSTEM_ERROR = 2  # libsndfile's code
_UNKNOWN_LENGTH = 2**62
_HEADER_ROOM = 2**14
_READ_WHOLE_BYTES = 2**23
_BUFFER_BYTES = 2**18
_MP3_SLACK_SECONDS = (-0.03, 0.1)  # how far libsndfile's estimate of a length may be off
_MP3 = "MPEG_LAYER_III"  # libsndfile's subtype, in a WAV file too
_MP3_RUN_UP_SECONDS = 3  # a frame borrows bits from the ones before it, many at a low bit rate
_DECODED_HEAD = struct.Struct("<I")  # the sample rate; 16-bit samples follow
_FULL_SCALE = 2**15
_DECODED_VERSION = 2
_ANY_SCALE = ("FLOAT", "DOUBLE", "PCM_32")  # libsndfile's types that samples are often cast to
_PROBES = 32
_EVEN_SAMPLES = 2**16
_PROBED_SAMPLES = 2048


class Outline(NamedTuple):
    samples: int
    rate: int
    channels: int

    @property
    def seconds(self) -> float:
        return self.samples / self.rate


def _undecodable(path: str, detail: object) -> ElocuteError:
    cure = "replace it, or remove it"
    if telephone.suffix_of(path) in telephone.OF_ANY_CODING:
        cure = "if it has no header, name it after what it holds: .ulaw, .alaw, .sln or .sln16"
    return ElocuteError(f"{path} cannot be decoded ({detail}); {cure}")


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
    from elocute.io.ranges import RangeFile  # it imports fsspec

    failures: list[Exception] = []

    def read_range(start: int, size: int) -> bytes:
        try:
            return b"" if failures else contents.read(member.start + start, size)
        except (OSError, ElocuteError) as error:
            failures.append(error)
            return b""

    file = RangeFile(read_range, member.size)
    try:
        yield cast(BinaryIO, file if headers_only else io.BufferedReader(file, _BUFFER_BYTES))
    finally:
        if failures:
            raise failures[0]


class _Sound(soundfile.SoundFile):
    """soundfile seeks after each read of a seekable file, which upsets some decoders."""

    @property
    def can_seek(self) -> bool:
        return bool(super().seekable())

    def seekable(self) -> bool:
        return self.subtype not in (_MP3, "OPUS") and self.can_seek


class SeekableTrack:
    def __init__(self, path: str, file: _Sound) -> None:
        self._path = path
        self._file = file

    def outline(self) -> Outline:
        return Outline(self._file.frames, self._file.samplerate, self._file.channels)

    def check_end(self) -> None:
        """Decodes the last sample, so that a truncated file is noticed."""
        file = self._file
        if file.frames and file.can_seek and file.format != "MP3":  # its length is an estimate
            file.seek(file.frames - 1)
            file.read(1)

    def _full_scale(self) -> float:
        """By short stretches from all over the file, so that all its segments get the same."""
        file = self._file
        if file.subtype not in _ANY_SCALE:
            return 1.0
        stretches = []
        for start in range(0, file.frames, max(file.frames // _PROBES, _PROBED_SAMPLES)):
            file.seek(start)
            stretches.append(file.read(_PROBED_SAMPLES, dtype="float32"))
        file.seek(0)
        return full_scale(np.concatenate(stretches)) if stretches else 1.0

    def blocks(
        self, offset: float, duration: float | None, channel: int | None, at_once: bool
    ) -> Iterator[tuple[np.ndarray, int]]:
        """Mono samples, each block with the sample rate."""
        rate = self._file.samplerate
        start, count = span_in(self.outline(), offset, duration, self._path)
        rescaled = Rescaler(self._full_scale())
        size = max(count, 1) if at_once else BLOCK_SECONDS * rate
        read = self._read_at if self._file.can_seek else self._read_through
        for block in read(start, count, size):
            yield mono(rescaled(block), channel, self._path), rate

    def _read_at(self, start: int, count: int, size: int) -> Iterator[np.ndarray]:
        file = self._file
        run_up = min(start, _MP3_RUN_UP_SECONDS * file.samplerate) if file.subtype == _MP3 else 0
        if start > run_up:
            file.seek(start - run_up)
        if run_up:
            file.read(run_up, dtype="float32")
        for done in range(0, count, size):
            yield file.read(min(size, count - done), dtype="float32", always_2d=True)

    def _read_through(self, start: int, count: int, size: int) -> Iterator[np.ndarray]:
        """GSM and ADPCM are decoded from their start. A VOX file is read in pairs of samples."""

        def pieces() -> Iterator[np.ndarray]:
            for at in range(0, start + count, _EVEN_SAMPLES):
                piece = self._file.read(_EVEN_SAMPLES, dtype="float32", always_2d=True)
                yield piece[max(start - at, 0) : start + count - at]

        return _in_blocks(pieces(), size)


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
    """A segment starts after its recording ends."""


@contextlib.contextmanager
def _ffmpeg_on(path: str) -> Iterator[tuple[Any, Any]]:
    from elocute.data.audio import ffmpeg

    try:
        with _bytes_of(as_member(path)) as file:
            yield ffmpeg, ffmpeg.Input(file, telephone.demuxer(path, file.read(headers.HEAD_BYTES)))
    except ffmpeg.Undecodable as error:
        raise _undecodable(path, error) from None


@functools.lru_cache(maxsize=1024)
def _outline_by_packets(path: str, stamp: Stamp) -> Outline:
    with _ffmpeg_on(path) as (ffmpeg, file):
        seconds, rate, channels = ffmpeg.outline(file)
    return Outline(round(seconds * rate), rate, channels)


def _in_blocks(pieces: Iterable[np.ndarray], size: int) -> Iterator[np.ndarray]:
    """All but the last have `size` samples."""
    held: list[np.ndarray] = []
    count = 0
    for piece in pieces:
        held.append(piece)
        count += len(piece)
        if count >= size:
            *whole, rest = np.split(np.concatenate(held), range(size, count + 1, size))
            yield from whole
            held, count = [rest], len(rest)
    if count:
        yield np.concatenate(held)


def _track_blocks(
    path: str, number: int, channel: int | None, rate: int | None = None
) -> Iterator[tuple[np.ndarray, int]]:
    """One sound track, in mono blocks. `channel` is one of its own."""
    rescaled = Rescaler()
    with _ffmpeg_on(path) as (ffmpeg, file), ffmpeg.decoding(file, number, rate) as (rate, pieces):
        for block in _in_blocks(pieces, BLOCK_SECONDS * rate):
            yield mono(rescaled(block), channel, path), rate


@functools.lru_cache(maxsize=4096)
def _sound_tracks(path: str, stamp: Stamp) -> list[sound_tracks.SoundTrack]:
    with _ffmpeg_on(path) as (ffmpeg, file):
        return ffmpeg.sound_tracks(file)


@functools.lru_cache(maxsize=4096)
def _tracks_to_mix(path: str, stamp: Stamp) -> list[int]:
    def measure(number: int) -> np.ndarray:
        with _ffmpeg_on(path) as (ffmpeg, file):
            try:
                with ffmpeg.decoding(file, number) as (rate, pieces):
                    size = round(sound_tracks.FRAME_SECONDS * rate)
                    return sound_tracks.loudness_of(_in_blocks(pieces, size))
            except ffmpeg.NoSound:
                return np.zeros(0)

    tracks = _sound_tracks(path, stamp)
    return sound_tracks.choose(tracks, measure) if len(tracks) > 1 else [0]


class StreamedTrack:
    """It can be decoded only from its start. For segments that is done once, into the cache.

    Its channels are numbered through all of its sound tracks, in the file's order.
    """

    def __init__(self, path: str, stamp: Stamp) -> None:
        self._path = path
        self._stamp = stamp

    def outline(self) -> Outline:
        """The length may be off by a packet."""
        return _outline_by_packets(self._path, self._stamp)

    def counted_outline(self, channel: int | None) -> Outline:
        blocks = [(len(block), rate) for block, rate in self._stream(channel)]
        if not blocks:
            return self.outline()._replace(samples=0)
        channels = sum(track.channels for track in _sound_tracks(self._path, self._stamp))
        return Outline(sum(size for size, _ in blocks), blocks[0][1], channels)

    def _stream(self, channel: int | None) -> Iterator[tuple[np.ndarray, int]]:
        tracks = _sound_tracks(self._path, self._stamp)
        if len(tracks) == 1:
            return _track_blocks(self._path, 0, channel)
        if channel is None:
            return self._mixed(max(track.rate for track in tracks))
        places = [(n, own) for n, track in enumerate(tracks) for own in range(track.channels)]
        check_channel(channel, len(places), self._path)
        return _track_blocks(self._path, *places[channel])

    def _mixed(self, rate: int) -> Iterator[tuple[np.ndarray, int]]:
        numbers = _tracks_to_mix(self._path, self._stamp)
        tracks = [_track_blocks(self._path, n, None, rate) for n in numbers]
        for pairs in itertools.zip_longest(*tracks):
            blocks = [pair[0] for pair in pairs if pair]  # a track that has ended is silent
            total = np.zeros(max(map(len, blocks)), np.float32)
            for block in blocks:
                total[: len(block)] += block
            yield total / len(tracks), rate

    def decoded(self, channel: int | None) -> PagedEntry:
        def make() -> Iterator[bytes]:
            for number, (block, rate) in enumerate(self._stream(channel)):
                if number == 0:
                    yield _DECODED_HEAD.pack(rate)
                pcm = np.rint(block * _FULL_SCALE).clip(-_FULL_SCALE, _FULL_SCALE - 1)
                yield pcm.astype("<i2").tobytes()

        entry = cache_path("decoded", _DECODED_VERSION, self._stamp, self._path, channel)
        return PagedEntry(entry, make)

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
            first_byte = _DECODED_HEAD.size + 2 * (start + done)
            data = decoded.read(first_byte, 2 * min(size, count - done))
            yield np.frombuffer(data, "<i2") / np.float32(_FULL_SCALE), rate


@functools.lru_cache(maxsize=4096)
def _is_chained_ogg(stamp: Stamp) -> bool:
    with Path(stamp[0]).open("rb") as file:
        return headers.is_chained_ogg(file)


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


def _open_seekable(
    path: str, file: BinaryIO, stamp: Stamp, size: int, is_on_disk: bool
) -> _Sound | None:
    head = file.read(headers.HEAD_BYTES)
    if telephone.demuxer(path, head):
        return None
    layout = telephone.raw_layout(path, head)
    file.seek(0)
    is_as_listed = True if layout else headers.mp3_size_is_as_listed(file, size)
    if is_as_listed is False:
        return None
    file.seek(0)
    try:
        # As bytes, since a name from an old archive need not be UTF-8.
        sound = _Sound(os.fsencode(path) if is_on_disk else file, **layout)
    except (soundfile.SoundFileError, TypeError) as error:  # TypeError: a headerless `.raw`
        if getattr(error, "code", None) == _SYSTEM_ERROR:
            raise DataUnavailable(f"{path} could not be read just now") from None
        return None
    if is_as_listed or _knows_length(sound, path, stamp, size):
        return sound
    sound.close()
    return None


def _was_deleted(file: Path) -> bool:
    """Whether files like it are still there, as they would not be after a mount dropped."""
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
        was_deleted = not member_at(path) and _was_deleted(Path(path))
        kind = ElocuteError if was_deleted else DataUnavailable
        raise kind(f"there is no audio file {path}") from None
    except OSError as error:
        where = error.filename if error.filename not in (None, path) else "it"
        raise DataUnavailable(f"{path} cannot be read ({where}: {error.strerror})") from None


@contextlib.contextmanager
def open_track(path: str, headers_only: bool = False) -> Iterator[SeekableTrack | StreamedTrack]:
    with storage_faults(path), contextlib.ExitStack() as stack:
        member = as_member(path)
        stamp = known_stamp(member.file)
        is_on_disk = member.file == path and not is_url(path)
        source = Path(path).open("rb") if is_on_disk else _bytes_of(member, headers_only)  # noqa: SIM115
        sound = _open_seekable(path, stack.enter_context(source), stamp, member.size, is_on_disk)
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
