"""Audio that is held in an array -> mono float32 samples."""

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

# Mixing and resampling overshoot 1 a little; 30 dB over it is another scale.
_MAX_PEAK = 32


def _as_array(samples: ArrayLike | Tensor) -> np.ndarray:
    if isinstance(samples, Tensor):
        is_narrow = samples.dtype == torch.bfloat16  # which numpy lacks
        return (samples.float() if is_narrow else samples).numpy(force=True)
    try:
        return np.asarray(samples)
    except ValueError:
        raise ValueError("the samples should be numbers, in rows of one length") from None


def as_mono(samples: ArrayLike | Tensor) -> np.ndarray:
    """Full scale is 1. Of two axes, the shorter holds the channels, which are averaged."""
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
    if peak > _MAX_PEAK:
        raise ValueError(
            f"the samples reach {peak:g}, and floats should lie from -1 to 1; if they are on the "
            "int16 scale, divide them by 32768"
        )
    array = array.astype(np.float32, copy=False)
    if array.ndim == 2:
        array = array.mean(axis=0 if array.shape[0] < array.shape[1] else 1)
    return np.ascontiguousarray(array)
