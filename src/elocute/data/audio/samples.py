"""Audio that is held in an array -> mono float32 samples."""

import struct
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from elocute.data.audio.channels import mono
from elocute.data.audio.scales import full_scale

# Mixing and resampling overshoot 1 a little; 30 dB over it is another scale.
_MAX_PEAK = 32
_MAX_RATE = 10**6
_WAV_HEADER_BYTES = 44
_WAV_FLOAT = 3
_MAX_WAV_BYTES = 2**32 - _WAV_HEADER_BYTES


def _as_array(samples: ArrayLike | Tensor) -> np.ndarray:
    if isinstance(samples, Tensor):
        is_narrow = samples.dtype == torch.bfloat16  # which numpy lacks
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


def as_mono(samples: ArrayLike | Tensor, channel: int | None = None) -> np.ndarray:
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
    rate = rate.tolist() if isinstance(rate, np.ndarray | np.generic | Tensor) else rate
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
