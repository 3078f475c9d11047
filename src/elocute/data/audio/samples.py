"""Samples of any type, scale and number of channels -> mono float32, from -1 to 1."""

import contextlib
import struct
import sys
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from elocute.runtime.errors import ElocuteError
from elocute.runtime.messages import log

_HEADROOM = 2  # mixing and resampling overshoot full scale a little
# A gain that nothing clipped; then the scales of 16, 24 and 32 bits.
_LARGE_SCALES = (2.0**5, 2.0**15, 2.0**23, 2.0**31)
# Of 16 bits in a type of 32, or floats that were divided twice. All is under one step of 16 bits.
_SMALL_SCALE = 2.0**-15
_LEAST_OVER = 0.01  # of the samples that are not zero; a click or a damaged packet has fewer
_LEAST_KEPT = 0.25  # of the power that unrelated channels keep when they are averaged
_listener = threading.local()
_has_warned = False
_MAX_PEAK = 32  # 30 dB over full scale is another scale
_MAX_RATE = 10**6
_WAV_HEADER_BYTES = 44
_WAV_FLOAT = 3
_MAX_WAV_BYTES = 2**32 - _WAV_HEADER_BYTES


def _large_scale(samples: np.ndarray) -> float:
    sizes = np.abs(samples)
    peak = float(sizes.max(initial=0))
    if not _HEADROOM < peak < np.inf:
        return 1.0
    if np.count_nonzero(sizes > 1) < _LEAST_OVER * np.count_nonzero(sizes):
        return 1.0
    return next((scale for scale in _LARGE_SCALES if peak <= _HEADROOM * scale), peak)


def full_scale(samples: np.ndarray) -> float:
    """What to divide a recording by. The samples are all of it, or come from all over it."""
    if 0 < np.abs(samples).max(initial=0) < _SMALL_SCALE:
        return _SMALL_SCALE
    return _large_scale(samples)


class Rescaler:
    """Brings a recording's blocks to full scale. One that is still too large raises the scale."""

    def __init__(self, scale: float = 1.0) -> None:
        self._scale = scale

    def __call__(self, block: np.ndarray) -> np.ndarray:
        if self._scale != 1:
            block = block / np.float32(self._scale)
        excess = _large_scale(block)
        self._scale *= excess
        return block if excess == 1 else block / np.float32(excess)


def _report_cancelling(name: str) -> None:
    global _has_warned
    if (noticed := getattr(_listener, "noticed", None)) is not None:
        noticed.append(name)
    elif not _has_warned:
        _has_warned = True
        log.warning(
            "the channels of %s cancel each other, so the loudest is used, as in any file like it",
            name,
        )


@contextlib.contextmanager
def noticing_cancellation() -> Iterator[list[str]]:
    """In place of the warning, lists what this thread reads with channels that cancel."""
    _listener.noticed = []
    try:
        yield _listener.noticed
    finally:
        _listener.noticed = None


def check_channel(channel: int | None, channels: int, name: str) -> None:
    """A mono file is taken to be whichever channel is asked for, cut out of some other file."""
    if channel is not None and channels > 1 and not 0 <= channel < channels:
        raise ElocuteError(
            f"{name} has {channels} channels, so none is number {channel}; count them from 0"
        )


def mono(samples: np.ndarray, channel: int | None, name: str) -> np.ndarray:
    """One channel of [samples, channels], or else their mean."""
    channels = samples.shape[1]
    check_channel(channel, channels, name)
    if channel is not None or channels == 1:
        return np.ascontiguousarray(samples[:, channel if channels > 1 else 0])
    mean = samples.mean(axis=1)
    energies = np.einsum("ij,ij->j", samples, samples)
    if np.square(mean).sum() < _LEAST_KEPT * energies.mean() / channels:
        _report_cancelling(name)
        # The first of those about as loud, so that the sign does not flip from block to block.
        return np.ascontiguousarray(samples[:, np.argmax(energies > energies.max() / 2)])
    return mean


def _is_tensor(value: object) -> bool:
    """Without importing torch, which takes seconds, and which reading a file does not need."""
    torch = sys.modules.get("torch")
    return bool(torch and torch.is_tensor(value))


def _as_array(samples: Any) -> np.ndarray:
    if _is_tensor(samples):
        is_narrow = str(samples.dtype) == "torch.bfloat16"  # which numpy lacks
        return (samples.float() if is_narrow else samples).numpy(force=True)
    try:
        return np.asarray(samples)
    except ValueError:
        raise ValueError("the samples should be numbers, in rows of one length") from None


def _check_peak(peak: float) -> None:
    if peak > _MAX_PEAK:
        raise ValueError(
            f"the samples reach {peak:g}, and floats should lie from -1 to 1; if they are on the "
            "int16 scale, divide them by 32768"
        )


def as_mono(samples: ArrayLike, channel: int | None = None) -> np.ndarray:
    """Full scale is 1. Of two axes, the shorter holds the channels."""
    array = _as_array(samples)
    if array.dtype.kind == "i" and array.itemsize in (2, 4):
        array = array.astype(np.float32) / np.float32(2 ** (8 * array.itemsize - 1))
    elif array.dtype.kind in "iu":
        raise ValueError(
            f"the samples are {array.dtype.name}, whose full scale is unknown; give int16, int32, "
            "or floats from -1 to 1"
        )
    elif array.dtype.kind != "f":
        raise ValueError(f"the samples should be real numbers, not {array.dtype.name}")
    if array.ndim not in (1, 2):
        raise ValueError(
            f"the samples have the shape {array.shape}; give one recording, as (samples,) or "
            "(channels, samples)"
        )
    if not array.size:
        return np.zeros(0, np.float32)
    peak = float(np.abs(array).max())
    if not np.isfinite(peak):
        raise ValueError("the samples hold NaN or infinity; mend or remove the recording")
    _check_peak(peak)
    array = array.astype(np.float32, copy=False)
    if (scale := full_scale(array)) != 1:
        array = array / np.float32(scale)
    if array.ndim == 2:
        array = mono(array.T if array.shape[0] < array.shape[1] else array, channel, "an array")
    return np.ascontiguousarray(array)


def hertz_of(rate: Any) -> int:
    if isinstance(rate, np.ndarray | np.generic) or _is_tensor(rate):
        rate = rate.tolist()
    if type(rate) not in (int, float) or not 1 <= rate <= _MAX_RATE or rate % 1:
        raise ValueError(f"the sample rate should be whole hertz, as 16000, not {rate!r:.40}")
    return int(rate)


def wav_bytes(samples: Any, rate: object) -> bytes:
    """Not through libsndfile, which stamps a float WAV's PEAK chunk with the time."""
    hertz = hertz_of(rate)
    data = as_mono(samples).astype("<f4", copy=False).tobytes()
    if len(data) > _MAX_WAV_BYTES:
        raise ValueError("the samples take over 4 GiB; cut the recording into parts")
    riff = struct.pack("<4sI4s", b"RIFF", _WAV_HEADER_BYTES - 8 + len(data), b"WAVE")
    fmt = struct.pack("<4sIHHIIHH", b"fmt ", 16, _WAV_FLOAT, 1, hertz, 4 * hertz, 4, 32)
    return riff + fmt + struct.pack("<4sI", b"data", len(data)) + data


def as_block(samples: ArrayLike) -> np.ndarray:
    """A stretch of live audio, as float32."""
    array = np.asarray(samples)
    array = array / 32768 if array.dtype == np.int16 else array
    if array.ndim != 1 or array.dtype.kind != "f" or not np.isfinite(array).all():
        raise ValueError("samples must be one row of finite floats, or of int16")
    _check_peak(float(np.abs(array).max(initial=0)))
    return array.astype(np.float32)
