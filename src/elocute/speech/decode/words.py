"""Timed words, and how a hypothesis's tokens become them."""

import dataclasses
import functools
import itertools
import math
import unicodedata
from collections.abc import Iterator
from typing import Any, Self

import numpy as np

from elocute.data.audio.reading import in_frames
from elocute.data.tokenizers.base import WORD_START, Tokenizer
from elocute.data.words import has_unspaced, word_spans
from elocute.speech.search.base import Hypothesis

CONFIDENCE_DIGITS = 6
_WORD_TAIL_SECONDS = 0.3  # a token marks a moment within its sound, and not the end of it
_SPACE_LEAD_SECONDS = 0.1  # a space that comes earlier than this is part of a pause
_TICKS_A_SECOND = 50
_SOUND_LEVEL = 0.3  # of the way, in decibels, from a clip's quiet parts to its loud ones


@dataclasses.dataclass(frozen=True, eq=False)
class UnpacksAsThree:
    """A record that unpacks as its first three fields, and equals a plain tuple of those."""

    def __eq__(self, other: object) -> bool:
        if isinstance(other, UnpacksAsThree):
            return vars(self) == vars(other)
        return tuple(self) == other

    def __hash__(self) -> int:
        return hash(tuple(self))

    def __iter__(self) -> Iterator[Any]:
        return itertools.islice(vars(self).values(), len(self))

    def __len__(self) -> int:
        return 3

    def __getitem__(self, index: int | slice) -> Any:
        return tuple(self)[index]

    def _replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    def _asdict(self) -> dict[str, Any]:
        return dict(vars(self))


@dataclasses.dataclass(frozen=True, eq=False)
class Word(UnpacksAsThree):
    """A word and its times. It unpacks as its text, start and end."""

    text: str
    """As it is written."""
    start: float
    """In seconds."""
    end: float
    """In seconds."""
    confidence: float | None = None
    """The recogniser's probability for it, if its head can tell."""
    speaker: str | None = None
    """Who says it, if `speakers` was given."""

    def record(self) -> dict[str, str | float | None]:
        """As JSON holds it."""
        speaker = {} if self.speaker is None else {"speaker": self.speaker}
        return {
            "word": self.text,
            "start": self.start,
            "end": self.end,
            "confidence": self.confidence,
            **speaker,
        }


def _is_mark(text: str) -> bool:
    return all(unicodedata.category(character).startswith("P") for character in text)


class WordTimer:
    """Groups a hypothesis's tokens into words."""

    def __init__(self, tokenizer: Tokenizer, frame_seconds: float) -> None:
        self._tokenizer = tokenizer
        self._seconds = frame_seconds

    @functools.cached_property
    def starts_word(self) -> list[bool]:
        """By token id."""
        return [piece.startswith(WORD_START) for piece in self._tokenizer.pieces()]

    def _split(self, tokens: list[int]) -> list[tuple[str, float, float]]:
        """The words of a run of tokens, each with the positions where it starts and ends.

        A token of several characters is shared out between them, so these may have fractions.
        """
        text = self._tokenizer.decode(tokens)
        if not has_unspaced(text):
            return [(word, 0, len(tokens)) for word in text.split()]
        # A token may be only part of a character, which counts once it is whole.
        prefixes = (self._tokenizer.decode(tokens[:count]) for count in range(len(tokens) + 1))
        lengths = np.maximum.accumulate([len(prefix.rstrip("\ufffd")) for prefix in prefixes])
        lengths[-1] = len(text)

        def position(characters: int) -> float:
            after = int(lengths.searchsorted(characters))
            excess = lengths[after] - characters
            if not excess:
                return after
            return after - float(excess / (lengths[after] - lengths[after - 1]))

        return [(text[a:b], position(a), position(b)) for a, b in word_spans(text)]

    def _is_space(self, token: int) -> bool:
        return self.starts_word[token] and not self._tokenizer.decode([token])

    def _runs(self, tokens: list[int]) -> Iterator[tuple[int, int]]:
        """Where the tokens between spaces start and end."""
        firsts = [i for i, token in enumerate(tokens) if not i or self.starts_word[token]]
        for first, after in itertools.pairwise([*firsts, len(tokens)]):
            yield (first + 1 if self._is_space(tokens[first]) else first), after

    def _confidence(self, hypothesis: Hypothesis, first: int, after: int) -> float | None:
        """The probability of its tokens and of a space after them, but not of punctuation."""
        tokens, log_probs = hypothesis.tokens, hypothesis.log_probs
        if not log_probs:
            return None
        decode = self._tokenizer.decode
        counted = [i for i in range(first, after) if not _is_mark(decode([tokens[i]]))] or [first]
        if after < len(tokens) and self._is_space(tokens[after]):
            counted.append(after)
        return round(math.exp(sum(log_probs[i] for i in counted)), CONFIDENCE_DIGITS)

    def _token_ends(self, hypothesis: Hypothesis, times: list[float], start: float) -> list[float]:
        if hypothesis.ends:  # a duration may overshoot the last frame
            return [min(start + self._seconds * frame, times[-1]) for frame in hypothesis.ends]
        return [min(after, time + _WORD_TAIL_SECONDS) for time, after in itertools.pairwise(times)]

    def __call__(self, hypothesis: Hypothesis, frames: int, start: float = 0.0) -> list[Word]:
        """The utterance has so many `frames`, and begins `start` seconds into its recording."""
        tokens = hypothesis.tokens
        times = [start + self._seconds * frame for frame in (*hypothesis.frames, frames)]
        ends = self._token_ends(hypothesis, times, start)

        def moment(token: int, fraction: float) -> float:
            return times[token] + fraction * (ends[token] - times[token])

        words = []
        for first, after in self._runs(tokens):
            for text, opening, closing in self._split(tokens[first:after]):
                last = math.ceil(closing) - 1
                begin = moment(first + int(opening), opening % 1)
                follows_space = first and not opening and self._is_space(tokens[first - 1])
                if follows_space and begin - times[first - 1] <= _SPACE_LEAD_SECONDS:
                    begin = times[first - 1]
                end = max(moment(first + last, closing - last), begin + self._seconds)
                confidence = self._confidence(hypothesis, first + int(opening), first + last + 1)
                words.append(Word(text, round(begin, 3), round(end, 3), confidence))
        return words


def without_pauses(words: list[Word], samples: np.ndarray, rate: int, start: float) -> list[Word]:
    """Trims each word to where there is sound. Attention gives a pause to a word beside it."""
    ticks = in_frames(samples, rate // _TICKS_A_SECOND)
    if not len(ticks):
        return words
    levels = np.log(np.square(ticks).mean(1) + 1e-12)
    quiet, loud = np.quantile(levels, [0.05, 0.95])
    is_sound = levels > quiet + _SOUND_LEVEL * (loud - quiet)
    sounding = start + np.flatnonzero(is_sound) / _TICKS_A_SECOND
    trimmed = []
    for word in words:
        first, after = sounding.searchsorted([word.start, word.end])
        if first < after:
            end = min(float(sounding[after - 1]) + 1 / _TICKS_A_SECOND, word.end)
            word = word._replace(start=round(float(sounding[first]), 3), end=round(end, 3))
        trimmed.append(word)
    return trimmed
