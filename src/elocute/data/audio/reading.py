"""Audio and video files -> mono float32 samples at a chosen rate.

- Channels are averaged, unless one is named. If they cancel each other, the loudest is used, with a
  warning.
- Floats on an integer's scale, 16-bit values in a 32-bit file, and floats that were divided by
  32768 twice are brought to the scale of -1 to 1.
- Where sound starts after the picture or has gaps, silence fills in, so times are those that a
  player shows.
- Joined MP3 or Ogg files, and a file whose header has no length, are read to their end.
- For its segments, a file that cannot seek, such as an M4A or a video, is decoded once into the
  cache: 320 MB an hour at 44.1 kHz. A whole file is streamed instead.
- A playlist is never followed.
"""

from collections.abc import Iterable, Iterator

import numpy as np
import soxr

from elocute.data.audio import headers
from elocute.data.audio.contents import contents_of, member_at
from elocute.data.audio.samples import check_channel
from elocute.data.audio.tracks import Outline, StreamedTrack, open_track, span_in, storage_faults
from elocute.data.example import Example, is_segment
from elocute.io.urls import is_url

_SILENCE_WINDOW = 2048
_SILENCE_DB = 60


def _flac_in_shard(path: str) -> Outline | None:
    """libsndfile would read several kilobytes of each."""
    if not (member := member_at(path)):
        return None
    with storage_faults(path):
        head = contents_of(member.file, member.packing).read(member.start, headers.HEAD_BYTES)
    outline = headers.flac_outline(head)
    return Outline(*outline) if outline else None


def probe(
    path: str,
    offset: float = 0.0,
    duration: float | None = None,
    channel: int | None = None,
    exact: bool = True,
) -> Outline:
    """Notices a truncated file on disk. If `exact`, one that cannot seek is decoded to count."""
    if not (outline := _flac_in_shard(path)):
        with open_track(path, headers_only=True) as track:
            if isinstance(track, StreamedTrack):
                is_clip = not offset and duration is None
                outline = track.counted_outline(channel) if exact and is_clip else track.outline()
            else:
                outline = track.outline()
                if not (member_at(path) or is_url(path)):
                    track.check_end()
    check_channel(channel, outline.channels, path)
    _, count = span_in(outline, offset, duration, path)
    return outline._replace(samples=count)


def read_audio(
    path: str,
    rate: int,
    offset: float = 0.0,
    duration: float | None = None,
    speed: float = 1.0,
    channel: int | None = None,
) -> np.ndarray:
    with open_track(path) as track:
        blocks = list(track.blocks(offset, duration, channel, at_once=True))
    if not blocks:
        return np.zeros(0, np.float32)
    samples, stored_rate = blocks[0]
    if len(blocks) > 1:
        samples = np.concatenate([block for block, _ in blocks])
    played_rate = stored_rate * speed
    return samples if played_rate == rate else soxr.resample(samples, played_rate, rate)


def read_blocks(
    path: str,
    rate: int,
    offset: float = 0.0,
    duration: float | None = None,
    channel: int | None = None,
) -> Iterator[np.ndarray]:
    """As `read_audio`, but about ten seconds at a time."""
    with open_track(path) as track:
        yield from resample_blocks(track.blocks(offset, duration, channel, at_once=False), rate)


def resample_blocks(blocks: Iterable[tuple[np.ndarray, int]], rate: int) -> Iterator[np.ndarray]:
    """Each block comes with the rate that they all have."""
    resampler = None
    for block, their_rate in blocks:
        if their_rate != rate:
            resampler = resampler or soxr.ResampleStream(their_rate, rate, 1)
            block = resampler.resample_chunk(block)
        yield block
    if resampler:
        yield resampler.resample_chunk(np.zeros(0, np.float32), last=True)


def prefetch(example: Example) -> None:
    """Fetches the block of a shard that a recording is in, or decodes a long recording."""
    path = example.audio
    if member := member_at(path):
        with storage_faults(path):
            contents_of(member.file, member.packing).prefetch(member.start, member.size)
    if is_segment(example):
        with open_track(path, headers_only=True) as track:
            if isinstance(track, StreamedTrack):
                track.decoded(example.channel).prefetch()


def in_frames(samples: np.ndarray, size: int) -> np.ndarray:
    """Rows of `size` samples, without those that are left over."""
    return samples[: len(samples) // size * size].reshape(-1, size)


def moving_power(samples: np.ndarray, window: int) -> np.ndarray:
    """The mean square of each run of `window` samples."""
    totals = np.concatenate([[0], np.cumsum(np.square(samples, dtype=np.float64))])
    return (totals[window:] - totals[:-window]) / window


def non_silent_span(samples: np.ndarray) -> slice:
    """Where the audio is, without the silence at its two ends."""
    if len(samples) <= _SILENCE_WINDOW:
        return slice(0, len(samples))
    power = moving_power(samples, _SILENCE_WINDOW)
    loud = np.flatnonzero(~(power < power.max() * 10 ** (-_SILENCE_DB / 10)))
    return slice(int(loud[0]), int(loud[-1]) + _SILENCE_WINDOW)
