"""Cuts long audio at its pauses, so that the segments are like the utterances that models learn."""

from collections.abc import Iterable, Iterator

import numpy as np

from elocute.data.audio import moving_power

_QUIET_SECONDS = 0.2
_PAUSE_SECONDS = 0.5
_PAUSE_DB = 20  # below the loudest such stretch nearby
_SHORTEST_SECONDS = 1
_TICKS_A_SECOND = 100


def quietest(samples: np.ndarray, rate: int) -> int:
    """The middle of the quietest fifth of a second."""
    window = min(int(_QUIET_SECONDS * rate), len(samples) // 2)
    return int(moving_power(samples, window).argmin()) + window // 2 if window else 0


def _first_pause(samples: np.ndarray, rate: int) -> int | None:
    """The middle of the first pause that has sound both before and after it."""
    tick = rate // _TICKS_A_SECOND
    window = int(_PAUSE_SECONDS * _TICKS_A_SECOND)
    ticks = samples[: len(samples) // tick * tick].reshape(-1, tick)
    if len(ticks) <= window:
        return None
    power = moving_power(np.linalg.norm(ticks, axis=1), window)
    loud = np.flatnonzero(power >= power.max() * 10 ** (-_PAUSE_DB / 10))
    middles = (loud[:-1] + loud[1:] + window) * tick // 2
    pauses = middles[(np.diff(loud) > 1) & (middles >= _SHORTEST_SECONDS * rate)]
    return int(pauses[0]) if len(pauses) else None


def cut_at_pauses(
    blocks: Iterable[np.ndarray], rate: int, longest_seconds: float
) -> Iterator[tuple[float, np.ndarray]]:
    """Each segment's start, in seconds, and its samples. Holds one segment and one block at a time.

    Where no pause comes soon enough, the cut is at the quietest moment.
    """
    longest = int(longest_seconds * rate)
    start = 0
    held = np.zeros(0, np.float32)
    for block in blocks:
        held = np.concatenate([held, block])
        while len(held) > longest:
            end = _first_pause(held[:longest], rate)
            end = end or longest // 4 + quietest(held[longest // 4 : longest], rate)
            yield start / rate, held[:end]
            start += end
            held = held[end:]
    while end := _first_pause(held, rate):
        yield start / rate, held[:end]
        start += end
        held = held[end:]
    yield start / rate, held


def filled(
    segments: Iterable[tuple[float, np.ndarray]], longest: int
) -> Iterator[tuple[float, np.ndarray]]:
    """Joins neighbours for as long as they make at most `longest` samples."""
    first_start = 0.0
    held: list[np.ndarray] = []
    for start, samples in segments:
        if held and sum(map(len, held)) + len(samples) > longest:
            yield first_start, np.concatenate(held)
            first_start = start
            held = []
        held.append(samples)
    yield first_start, np.concatenate(held)
