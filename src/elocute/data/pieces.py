"""Cuts long audio at its quietest moments."""

from collections.abc import Iterable, Iterator

import numpy as np

from elocute.data.audio import moving_power

_QUIET_SECONDS = 0.2


def quietest(samples: np.ndarray, rate: int) -> int:
    """The middle of the quietest fifth of a second."""
    window = min(int(_QUIET_SECONDS * rate), len(samples) // 2)
    return int(moving_power(samples, window).argmin()) + window // 2 if window else 0


def cut_at_pauses(
    blocks: Iterable[np.ndarray], rate: int, longest_seconds: float
) -> Iterator[tuple[float, np.ndarray]]:
    """Each piece's start, in seconds, and its samples. Holds one piece and one block at a time."""
    longest, start, held = int(longest_seconds * rate), 0, np.zeros(0, np.float32)
    for block in blocks:
        held = np.concatenate([held, block])
        while len(held) > longest:
            end = longest // 4 + quietest(held[longest // 4 : longest], rate)
            yield start / rate, held[:end]
            start, held = start + end, held[end:]
    yield start / rate, held
