"""Samples that were stored on another scale than -1 to 1, as when int16 is cast to float."""

import numpy as np

_HEADROOM = 2  # mixing and resampling overshoot full scale a little
# A gain that nothing clipped; then the scales of 16, 24 and 32 bits.
_LARGE_SCALES = (2.0**5, 2.0**15, 2.0**23, 2.0**31)
# Of 16 bits in a type of 32, or floats that were divided twice. All is under one step of 16 bits.
_SMALL_SCALE = 2.0**-15
_LEAST_OVER = 0.01  # of the samples that are not zero; a click or a damaged packet has fewer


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
