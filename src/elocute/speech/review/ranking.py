"""Which utterances, and which of their words, are most likely to be wrong."""

import math
from typing import NamedTuple

from elocute.data.formats.values import number_in
from elocute.data.words import split_words
from elocute.speech.tools.journal import Place
from elocute.speech.tools.manifests import Entry

_DOUBTFUL_WORD = 0.6  # a word with less confidence is marked


class HeardWord(NamedTuple):
    """Its times are seconds into its utterance."""

    text: str
    start: float
    end: float
    confidence: float

    @property
    def is_doubtful(self) -> bool:
        return self.confidence < _DOUBTFUL_WORD


def _number(value: object, default: float) -> float:
    number = value if isinstance(value, float) else number_in(value)
    return number if math.isfinite(number) else default


def offset_of(entry: Entry) -> float:
    return _number(entry["offset"] if "offset" in entry else entry.get("start", 0.0), 0.0)


def words_of(entry: Entry) -> list[HeardWord]:
    """As `label` and `align` write them, with times in the recording."""
    words, offset = entry.get("words"), offset_of(entry)
    return [
        HeardWord(
            str(word["word"]),
            _number(word.get("start"), offset) - offset,
            _number(word.get("end"), offset) - offset,
            _number(word.get("confidence"), 1),
        )
        for word in (words if isinstance(words, list) else ())
        if isinstance(word, dict) and "word" in word
    ]


def priority_of(text: str, entry: Entry, place: Place) -> float:
    """The number of wrong words to expect: each word adds its probability of being wrong.

    This finds more errors than the weakest word alone does, and needs only the mean confidence.
    """
    count = len(split_words(text))
    if entry.get("doubts"):  # a loop, or invented text, may have a high confidence
        return count
    if (confidence := _number(entry.get("confidence"), -1)) >= 0:
        return count * (1 - confidence)
    if words := words_of(entry):
        return sum(1 - word.confidence for word in words)
    return count if place == "doubtful" else 0
