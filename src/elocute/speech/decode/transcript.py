"""What a recogniser has heard, and when."""

import functools
import itertools
import math
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple, Self

import numpy as np

from elocute.data.audio.reading import in_frames
from elocute.data.example import clean_text
from elocute.data.tokenizers.base import WORD_START, Tokenizer
from elocute.data.words import has_unspaced, join_words, word_spans
from elocute.speech.decode.subtitles import Word, to_subtitles
from elocute.speech.search.base import Hypothesis

_WORD_TAIL_SECONDS = 0.3  # a token marks a moment within its sound, and not the end of it
_SPACE_LEAD_SECONDS = 0.1  # a space that comes earlier than this is part of a pause
_DIGITS = 6  # of a confidence
_TICKS_A_SECOND = 50
_SOUND_LEVEL = 0.3  # of the way, in decibels, from a clip's quiet parts to its loud ones


class Doubt(NamedTuple):
    """A passage whose text is kept, though it may not be what was said."""

    start: float
    """In seconds."""
    end: float
    """In seconds."""
    reason: Literal["no_speech", "loop"]
    """The passage may hold no speech; or its text repeated itself, and may have been cut."""


class _Heard(NamedTuple):
    text: str
    words: list[Word]
    alternatives: list[tuple[str, float]]


class Transcript(_Heard):
    """What a recogniser has heard in one recording. It unpacks as its first three attributes."""

    text: str
    """All that was said."""
    words: list[Word]
    """Each word, with its times."""
    alternatives: list[tuple[str, float]]
    """A beam search's texts and their log-probabilities, the best first."""
    language: str | None = None
    """Whisper's code for what was spoken. Other models do not say."""
    doubts: Sequence[Doubt] = ()
    """The passages that an attention head's guards could not settle, each with its `start`, `end`
    and `reason`."""

    def __new__(
        cls,
        text: str,
        words: list[Word],
        alternatives: list[tuple[str, float]],
        language: str | None = None,
        doubts: Sequence[Doubt] = (),
    ) -> Self:
        transcript = super().__new__(cls, text, words, alternatives)
        transcript.language = language
        transcript.doubts = tuple(doubts)
        return transcript

    @property
    def confidence(self) -> float | None:
        """The mean of its words' confidence, from 0 to 1. None if there are no words."""
        known = [word.confidence for word in self.words if word.confidence is not None]
        return round(sum(known) / len(known), _DIGITS) if known else None

    def srt(self) -> str:
        """As SRT subtitles."""
        return to_subtitles(self.words, vtt=False, text=self.text)

    def vtt(self) -> str:
        """As WebVTT subtitles."""
        return to_subtitles(self.words, vtt=True, text=self.text)


def joined(parts: Sequence[Transcript], language: str | None) -> Transcript:
    """Alternative k joins the kth alternative of each part, or its last if it has fewer."""
    alternatives = []
    for rank in range(max((len(part.alternatives) for part in parts), default=0)):
        texts, scores = zip(*(part.alternatives[: rank + 1][-1] for part in parts), strict=True)
        alternatives.append((clean_text(join_words(texts)), sum(scores)))
    text = clean_text(join_words(part.text for part in parts))
    words = [word for part in parts for word in part.words]
    doubts = [doubt for part in parts for doubt in part.doubts]
    return Transcript(text, words, alternatives, language, doubts)


def _is_mark(text: str) -> bool:
    return all(unicodedata.category(character).startswith("P") for character in text)


class WordTimer:
    """Groups a hypothesis's tokens into words."""

    def __init__(self, tokenizer: Tokenizer, frame_seconds: float) -> None:
        self._tokenizer = tokenizer
        self._seconds = frame_seconds

    @functools.cached_property
    def _starts_word(self) -> list[bool]:
        return [piece.startswith(WORD_START) for piece in self._tokenizer.pieces()]

    def starts_word(self, token: int) -> bool:
        return self._starts_word[token]

    def _split(self, tokens: list[int]) -> list[tuple[str, float, float]]:
        """The words of a run of tokens, each with the places in the run where it starts and ends.

        A token of several characters is shared out between them, so places may have fractions.
        """
        text = self._tokenizer.decode(tokens)
        if not has_unspaced(text):
            return [(word, 0, len(tokens)) for word in text.split()]
        # A token may be only part of a character, which counts once it is whole.
        prefixes = (self._tokenizer.decode(tokens[:count]) for count in range(len(tokens) + 1))
        lengths = np.maximum.accumulate([len(prefix.rstrip("\ufffd")) for prefix in prefixes])
        lengths[-1] = len(text)

        def place(characters: int) -> float:
            after = int(lengths.searchsorted(characters))
            excess = lengths[after] - characters
            return after - float(excess and excess / (lengths[after] - lengths[after - 1]))

        return [(text[a:b], place(a), place(b)) for a, b in word_spans(text)]

    def _is_space(self, token: int) -> bool:
        return self._starts_word[token] and not self._tokenizer.decode([token])

    def _runs(self, tokens: list[int]) -> Iterator[tuple[int, int]]:
        """Where the tokens between spaces start and end."""
        firsts = [i for i, token in enumerate(tokens) if not i or self._starts_word[token]]
        for first, after in itertools.pairwise([*firsts, len(tokens)]):
            yield first + self._is_space(tokens[first]), after

    def _confidence(self, hypothesis: Hypothesis, first: int, after: int) -> float | None:
        """The probability of its tokens and of a space after them, but not of punctuation."""
        tokens, log_probs = hypothesis.tokens, hypothesis.log_probs
        if not log_probs:
            return None
        places = [
            i for i in range(first, after) if not _is_mark(self._tokenizer.decode([tokens[i]]))
        ]
        places = places or [first]
        if after < len(tokens) and self._is_space(tokens[after]):
            places.append(after)
        return round(math.exp(sum(log_probs[i] for i in places)), _DIGITS)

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
    sounding = (
        start + np.flatnonzero(levels > quiet + _SOUND_LEVEL * (loud - quiet)) / _TICKS_A_SECOND
    )
    trimmed = []
    for word in words:
        first, after = sounding.searchsorted([word.start, word.end])
        if first < after:
            end = min(float(sounding[after - 1]) + 1 / _TICKS_A_SECOND, word.end)
            word = Word(word.text, round(float(sounding[first]), 3), round(end, 3), word.confidence)
        trimmed.append(word)
    return trimmed
