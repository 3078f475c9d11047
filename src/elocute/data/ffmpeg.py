"""The sound of any container that FFmpeg knows, as a stream that keeps to the file's clock."""

import contextlib
import itertools
from collections.abc import Iterator
from typing import Any, BinaryIO

import av
import numpy as np

# A playlist names other files and hosts, which it could reach only through a protocol.
NO_PROTOCOLS = {"protocol_whitelist": "none"}
_DRIFT_SECONDS = 0.05  # timestamps are rounded, and less than this is let pass
_OVERLAP_SECONDS = 1  # a longer step back is where two files were joined
_BREAK_SECONDS = 10  # and so is a longer step ahead in a broadcast stream
_LONGEST_SECONDS = 24 * 3600
_MISSING_SECONDS = 1
_MOST_DAMAGED = 0.1  # of the packets


class Undecodable(Exception):
    """Says why, in a few words."""


@contextlib.contextmanager
def _audio_stream(file: BinaryIO) -> Iterator[Any]:
    file.seek(0)
    try:
        with av.open(file, "r", options=NO_PROTOCOLS, metadata_errors="ignore") as container:
            if not container.streams.audio:
                raise Undecodable("it has no sound")
            stream = container.streams.audio[0]
            if not stream.codec_context:
                raise Undecodable("its codec is unknown")
            for other in container.streams:
                if other.index != stream.index:
                    other.discard = av.stream.Discard.all
            yield stream
    except av.FFmpegError as error:
        raise Undecodable(error.strerror) from None


class _Clock:
    """Tells how far the sound so far is from the time that a player would show."""

    def __init__(self, container: Any) -> None:
        self.seconds = 0.0
        self._zero = (container.start_time or 0) / av.time_base
        has_breaks = container.format.flags & av.format.Flags.ts_discont.value
        listed = (container.duration or 0) / av.time_base
        self._longest_gap = _BREAK_SECONDS if has_breaks else listed or _LONGEST_SECONDS

    def gap_before(self, time: float | None) -> float:
        """Negative where sound overlaps what came before."""
        gap = 0.0 if time is None else time - self._zero - self.seconds
        if not -_OVERLAP_SECONDS < gap <= self._longest_gap:
            self._zero += gap
            return 0.0
        return gap if abs(gap) > _DRIFT_SECONDS else 0.0


def outline(file: BinaryIO) -> tuple[float, int, int]:
    """The seconds, sample rate and channels. It goes by the packets: a header may be wrong."""
    with _audio_stream(file) as stream:
        clock = _Clock(stream.container)
        tick = float(stream.time_base)
        for packet in stream.container.demux(stream):
            time = None if packet.pts is None else packet.pts * tick
            clock.seconds += clock.gap_before(time) + (packet.duration or 0) * tick
        if not stream.rate:
            raise Undecodable("it has no sound")
        return clock.seconds, stream.rate, stream.channels


def _frames(stream: Any) -> Iterator[Any]:
    """As a player does, it passes over a bad packet, such as the tag between two MP3 files."""
    packets = damaged = 0
    for packet in stream.container.demux(stream):
        packets += 1
        try:
            yield from packet.decode()
        except av.FFmpegError:
            damaged += 1
    if damaged > _MOST_DAMAGED * packets:
        raise Undecodable(f"{damaged:,} of its {packets:,} packets are damaged")


def _promised_seconds(stream: Any) -> float:
    """Only these two containers record the length, where others have an estimate."""
    name = stream.container.format.name
    if name.startswith("mov") and stream.duration:
        return float(stream.duration * stream.time_base)
    with contextlib.suppress(ValueError):
        if name.startswith("matroska"):
            hours, minutes, seconds = map(float, stream.metadata.get("DURATION", "").split(":"))
            start = (stream.container.start_time or 0) / av.time_base
            return 3600 * hours + 60 * minutes + seconds - start
    return 0.0


def _form(frame: Any) -> tuple[str, str, int]:
    return frame.format.name, frame.layout.name, frame.rate


def _converted(frames: Iterator[Any], first: Any) -> Iterator[tuple[float | None, np.ndarray]]:
    """Times and samples, at the first frame's rate and channels, which may change later on."""
    channels = first.layout.nb_channels
    for form, run in itertools.groupby(itertools.chain([first], frames), _form):
        is_alike = form[1:] == _form(first)[1:]
        converter = av.AudioResampler("flt", *(() if is_alike else (first.layout, first.rate)))
        for frame in itertools.chain(run, [None]):
            time = frame.time if frame else None
            for converted in converter.resample(frame):
                yield time, converted.to_ndarray().reshape(-1, channels)
                time = None


def _timed(stream: Any, frames: Iterator[Any], first: Any) -> Iterator[np.ndarray]:
    rate, channels = first.rate, first.layout.nb_channels
    clock = _Clock(stream.container)
    for time, samples in _converted(frames, first):
        gap = round(clock.gap_before(time) * rate)
        for done in range(0, gap, rate):
            yield np.zeros((min(rate, gap - done), channels), np.float32)
        samples = samples[max(-gap, 0) :]
        clock.seconds += (max(gap, 0) + len(samples)) / rate
        yield samples
    if (promised := _promised_seconds(stream)) > clock.seconds + _MISSING_SECONDS:
        raise Undecodable(f"it is cut short, at {clock.seconds:.1f} s of {promised:.1f}")


@contextlib.contextmanager
def decoding(file: BinaryIO) -> Iterator[tuple[int, int, Iterator[np.ndarray]]]:
    """The sample rate, the channels, and short float32 pieces of shape [samples, channels].

    Sound that starts late or has gaps is filled with silence, so that times match the picture.
    """
    with _audio_stream(file) as stream:
        frames = _frames(stream)
        if (first := next(frames, None)) is None:
            raise Undecodable("it has no sound")
        yield first.rate, first.layout.nb_channels, _timed(stream, frames, first)
