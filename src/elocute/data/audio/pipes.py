"""Live audio from a pipe."""

import itertools
from collections.abc import Iterator
from typing import Any, BinaryIO

import av
import numpy as np

from elocute.data.audio import ffmpeg
from elocute.data.audio.scales import Rescaler
from elocute.data.audio.sound_tracks import by_preference
from elocute.runtime.errors import ElocuteError

_PROBED_BYTES = 2**12


class _AsItComes:
    """`read` gives what there is, and does not wait for more."""

    def __init__(self, pipe: Any) -> None:
        self.read = pipe.read1


def piped_blocks(pipe: BinaryIO, rate: int, raw_rate: int | None) -> Iterator[np.ndarray]:
    """Mono samples at `rate`. With a `raw_rate`, the pipe has bare 16-bit samples and no header."""
    options = {"probesize": str(_PROBED_BYTES), "analyzeduration": "1"}
    # A recorder cannot know the length that it has to put in a WAV header.
    options |= {"sample_rate": str(raw_rate)} if raw_rate else {"ignore_length": "1"}
    try:
        kind = "s16le" if raw_rate else None
        with ffmpeg.open_container(_AsItComes(pipe), kind, **options) as container:
            streams = ffmpeg.sound_streams(container)
            stream = streams[by_preference([ffmpeg.describe_stream(x) for x in streams])[0]]
            converter = av.AudioResampler("fltp", rate=rate)
            rescaled = Rescaler()
            for frame in itertools.chain(container.decode(stream), [None]):
                yield from (rescaled(x.to_ndarray().mean(0)) for x in converter.resample(frame))
    except (av.FFmpegError, ffmpeg.Undecodable):
        raise ElocuteError(
            "the standard input cannot be decoded. Send WAV, FLAC, Ogg or MP3; for bare 16-bit "
            "samples, give --sample-rate"
        ) from None
