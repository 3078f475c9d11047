"""A vocabulary of whole words, for a classifier that needs no download."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

SPECIALS = ("<PAD>", "<START>", "<UNKNOWN>")
WORD_PATTERN = r"[\w']+"


def _words(text: str, lowercase: bool) -> list[str]:
    return re.findall(WORD_PATTERN, text.lower() if lowercase else text)


class WordVocabulary:
    pad, start, unknown = range(3)

    def __init__(self, tokens: Sequence[str], lowercase: bool) -> None:
        self.tokens = list(tokens)
        self.lowercase = lowercase
        self._ids = {token: id_ for id_, token in enumerate(tokens)}

    @classmethod
    def of_commonest(cls, texts: Iterable[str], size: int, lowercase: bool) -> "WordVocabulary":
        counts = Counter(word for text in texts for word in _words(text, lowercase))
        common = (word for word, _ in counts.most_common(size - len(SPECIALS)))
        return cls([*SPECIALS, *common], lowercase)

    def __len__(self) -> int:
        return len(self.tokens)

    def row(self, text: str, max_length: int) -> list[int]:
        words = _words(text, self.lowercase)[: max_length - 1]
        return [self.start, *(self._ids.get(word, self.unknown) for word in words)]

    def to_bytes(self) -> bytes:
        return "".join(f"{token}\n" for token in self.tokens).encode()
