"""A vocabulary of whole words, for a classifier that needs no download."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from elocute.data.normalizing import lower_case
from elocute.data.words import bare_word_pattern

SPECIALS = ("<PAD>", "<START>", "<UNKNOWN>")
_FIRST_PATTERN = r"[\w']+"  # release 0.1's, whose runs keep it
_DIGIT = re.compile(r"\d")
_FEWEST_TEXTS = 3
_SHORT_NUMBER = 2  # digits
_LONG_NUMBER = 7


def _may_be_private(word: str, texts: int) -> bool:
    """The vocabulary ships with the model, so it should list no phone or account numbers."""
    digits = len(_DIGIT.findall(word))
    return digits >= _LONG_NUMBER or (digits > _SHORT_NUMBER and texts < _FEWEST_TEXTS)


class WordVocabulary:
    pad, start, unknown = range(3)

    def __init__(self, tokens: Sequence[str], lowercase: bool, keeps_marks: bool = True) -> None:
        self.tokens = list(tokens)
        self.lowercase = lowercase
        self.keeps_marks = keeps_marks
        self.pattern = re.compile(bare_word_pattern() if keeps_marks else _FIRST_PATTERN)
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
                if len(seen := holders.setdefault(word, set())) < _FEWEST_TEXTS:
                    seen.add(hash(text))
        for word, seen in holders.items():
            if _may_be_private(word, len(seen)):
                del counts[word]
        common = (word for word, _ in counts.most_common(size - len(SPECIALS)))
        return cls([*SPECIALS, *common], lowercase)

    def __len__(self) -> int:
        return len(self.tokens)

    def words(self, text: str) -> list[str]:
        if self.lowercase:
            text = lower_case(text) if self.keeps_marks else text.lower()
        return self.pattern.findall(text)

    def row(self, text: str, max_length: int) -> list[int]:
        words = self.words(text)[: max_length - 1]
        return [self.start, *(self._ids.get(word, self.unknown) for word in words)]

    def to_bytes(self) -> bytes:
        return "".join(f"{token}\n" for token in self.tokens).encode()

    identity = to_bytes
