"""A vocabulary of whole words, for a classifier that needs no download."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from elocute.data.normalizing import lower_case
from elocute.data.words import bare_word_pattern
from elocute.text.data.vocabulary import VOCABULARY_FILE, TextVocabulary

SPECIALS = ("<PAD>", "<START>", "<UNKNOWN>")
# For the first version of the stored format, a `vocab.txt` with no rules beside it.
_PATTERN_WITHOUT_MARKS = r"[\w']+"
_DIGIT = re.compile(r"\d")
_FEWEST_TEXTS = 3
_SHORT_NUMBER = 2  # digits
_LONG_NUMBER = 7


def _may_be_private(word: str, texts: int) -> bool:
    """The vocabulary ships with the model, so it should list no phone or account numbers."""
    digits = len(_DIGIT.findall(word))
    return digits >= _LONG_NUMBER or (digits > _SHORT_NUMBER and texts < _FEWEST_TEXTS)


class WordVocabulary(TextVocabulary):
    pad, start, unknown = range(3)

    def __init__(self, tokens: Sequence[str], lowercase: bool, keeps_marks: bool = True) -> None:
        super().__init__(tokens, lowercase, keeps_marks)
        self.pattern = re.compile(bare_word_pattern() if keeps_marks else _PATTERN_WITHOUT_MARKS)
        self._ids = {token: id_ for id_, token in enumerate(tokens)}

    @classmethod
    def of_commonest(cls, texts: Iterable[str], size: int, lowercase: bool) -> "WordVocabulary":
        words_of = cls([], lowercase).words
        counts: Counter[str] = Counter()
        holders: dict[str, set[int]] = {}  # of each word with a digit: a few of its texts
        for text in texts:
            words = words_of(text)
            counts.update(words)
            for word in filter(_DIGIT.search, words):
                seen = holders.setdefault(word, set())
                if len(seen) < _FEWEST_TEXTS:
                    seen.add(hash(text))
        for word, seen in holders.items():
            if _may_be_private(word, len(seen)):
                del counts[word]
        common = (word for word, _ in counts.most_common(size - len(SPECIALS)))
        return cls([*SPECIALS, *common], lowercase)

    def words(self, text: str) -> list[str]:
        if self.lowercase:
            text = lower_case(text) if self.keeps_marks else text.lower()
        return self.pattern.findall(text)

    def row(self, text: str, max_length: int) -> list[int]:
        words = self.words(text)[: max_length - 1]
        return [self.start, *(self._ids.get(word, self.unknown) for word in words)]

    def export(self, folder: Path) -> dict[str, Any]:
        (folder / VOCABULARY_FILE).write_bytes(self.to_bytes())
        return {"word_pattern": self.pattern.pattern}
