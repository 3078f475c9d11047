"""Several channels -> one."""

import contextlib
import threading
from collections.abc import Iterator

import numpy as np

from elocute.runtime.errors import ElocuteError
from elocute.runtime.messages import log

_LEAST_KEPT = 0.25  # of the power that unrelated channels keep when they are averaged
_listener = threading.local()
_has_warned = False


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
