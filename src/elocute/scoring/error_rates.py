"""Word and character error rates: edits over the reference's length, summed over a corpus."""

from array import array
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from rapidfuzz.distance import Levenshtein

from elocute.data.normalizing import PLAIN
from elocute.data.words import split_words, without_needless_spaces

_RESAMPLES = 1000
_WORD_FIELDS = ("substitutions", "deletions", "insertions", "words")  # the first of `Errors`


class Errors(NamedTuple):
    """The errors in one utterance, or their sums over a corpus."""

    substitutions: int
    deletions: int
    insertions: int
    words: int
    character_edits: int
    characters: int

    @classmethod
    def between(cls, reference: str, hypothesis: str) -> "Errors":
        words = split_words(reference)
        edits = Counter(edit.tag for edit in Levenshtein.editops(words, split_words(hypothesis)))
        reference, hypothesis = map(without_needless_spaces, (reference, hypothesis))
        characters = Levenshtein.distance(reference, hypothesis), len(reference)
        return cls(edits["replace"], edits["delete"], edits["insert"], len(words), *characters)

    def of_words(self) -> dict[str, int]:
        return {name: getattr(self, name) for name in _WORD_FIELDS}

    @property
    def word_edits(self) -> int:
        return self.substitutions + self.deletions + self.insertions

    # With empty references only, each insertion counts as one.
    @property
    def wer(self) -> float:
        return self.word_edits / max(self.words, 1)

    @property
    def cer(self) -> float:
        return self.character_edits / max(self.characters, 1)


class ErrorCounts:
    """Collects the errors of each utterance in a corpus."""

    def __init__(self) -> None:
        self._flat = array("q")

    def add(self, reference: str, hypothesis: str) -> Errors:
        errors = Errors.between(reference, hypothesis)
        self._flat.extend(errors)
        return errors

    def _table(self) -> np.ndarray:
        return np.array(self._flat, np.int64).reshape(-1, len(Errors._fields))

    def total(self) -> Errors:
        return Errors(*self._table().sum(0).tolist())

    def wer_interval(self) -> tuple[float, float]:
        """The middle 95% of the WERs of corpora drawn, with replacement, from these utterances."""
        # Utterances with the same word counts are interchangeable, so they are drawn as one kind.
        word_columns = self._table()[:, : len(_WORD_FIELDS)]
        kinds, counts = np.unique(word_columns, axis=0, return_counts=True)
        substitutions, deletions, insertions, words = kinds.T
        generator = np.random.default_rng(0)
        drawn = generator.multinomial(counts.sum(), counts / counts.sum(), _RESAMPLES)
        rates = drawn @ (substitutions + deletions + insertions) / np.maximum(drawn @ words, 1)
        low, high = np.quantile(rates, [0.025, 0.975]).tolist()
        return low, high


def plain_errors(references: Iterable[str], hypotheses: Iterable[str]) -> Errors:
    """Their total, without case, punctuation or tags."""
    counts = ErrorCounts()
    for reference, hypothesis in zip(references, hypotheses, strict=True):
        counts.add(PLAIN(reference), PLAIN(hypothesis))
    return counts.total()
