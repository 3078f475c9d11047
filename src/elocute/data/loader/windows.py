"""Training utterances laid out for a model that other runtimes give a fixed window, such as 30 s.

Most utterances are trained on at their own length. A few are padded to a whole window, and a few
fill one together with others, so that the model does not forget either. A few give way to noise,
so that it does not forget to write nothing where nobody speaks.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np
from pydantic import model_validator

from elocute.config.marks import FREE
from elocute.config.section import Probability, Section
from elocute.data.targets import Span

_LONGEST_PAUSE_SECONDS = 0.5


class WindowsConfig(Section):
    """The keys under `model.head.windows`. They are for a head that has Whisper's tokenizer."""

    default_effect = FREE

    padded: Probability = 0.025
    """How often an utterance is padded to 30 s, as other runtimes pad it."""
    joined: Probability = 0.015
    """How often others follow it until 30 s are full, as in a long recording."""
    timed: Probability = 0.4
    """How often its text has timestamps, which other runtimes need for long recordings."""
    silent: Probability = 0.03
    """How often made-up noise with no text takes its place, to teach the model to keep quiet."""

    @model_validator(mode="after")
    def _is_a_distribution(self) -> Self:
        if self.padded + self.joined > 1:
            raise ValueError("padded and joined must add up to 1 at most")
        return self

    def most_whole_windows(self, utterances: int) -> int:
        """The expected number plus four standard deviations, which few batches exceed."""
        expected = (self.padded + self.joined) * utterances
        return math.ceil(expected + 4 * math.sqrt(expected))


class WindowPlan(NamedTuple):
    """How one training utterance is to be laid out. By default, as it is."""

    seconds: float | None = None  # that it is padded to
    is_timed: bool = False
    pause_seconds: float = 0.0  # between utterances
    most_tokens: int = 0
    noise_seed: int | None = None  # if noise takes the utterance's place
    is_joined: bool = False  # other utterances follow it


class WindowContents(NamedTuple):
    """What one row of a batch holds."""

    spans: tuple[Span, ...] = ()  # empty unless its text has timestamps
    padding: int = 0  # samples


def draw_window(
    config: WindowsConfig, random: np.random.Generator, seconds: float, most_tokens: int
) -> WindowPlan:
    form, timing, pause, silence = random.random(4).tolist()
    return WindowPlan(
        seconds if form < config.padded + config.joined else None,
        is_timed=timing < config.timed,
        pause_seconds=pause * _LONGEST_PAUSE_SECONDS,
        most_tokens=most_tokens,
        noise_seed=int(random.integers(2**63)) if silence < config.silent else None,
        is_joined=form < config.joined,
    )


def unpadded_contents(plan: WindowPlan, seconds: float, tokens: list[int]) -> WindowContents:
    return WindowContents((Span(0.0, seconds, len(tokens)),) if plan.is_timed else ())


def fill_window(
    plan: WindowPlan, seconds: float, utterances: Iterable[tuple[np.ndarray, list[int]]], rate: int
) -> tuple[np.ndarray, list[int], WindowContents]:
    """The samples and tokens of a window that holds the first utterance, and any more that fit."""
    (first, tokens), *others = utterances
    audio = np.zeros(round(seconds * rate), np.float32)
    spans: list[Span] = []
    written: list[int] = []
    start = 0
    end = 0
    for samples, text in [(first[: len(audio)], tokens), *others]:
        room = len(audio) - start
        is_cut = len(samples) > room
        is_too_wordy = len(written) + len(text) + 2 * len(spans) > plan.most_tokens
        if spans and (is_too_wordy or room <= 0 or (is_cut and not plan.is_timed)):
            break
        end = start + min(len(samples), room)
        audio[start:end] = samples[:room]
        if is_cut:
            spans.append(Span(start / rate, None, 0))
            break
        spans.append(Span(start / rate, end / rate, len(text)))
        written += text
        start = end + round(plan.pause_seconds * rate)
    return audio, written, WindowContents(tuple(spans) if plan.is_timed else (), len(audio) - end)
