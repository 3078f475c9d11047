"""What a tokenizer is."""

import json
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, ClassVar, Self

BLANK = 0
"""The id of blank, the token that is never text."""
WORD_START = "\u2581"
JSON_FILE = "tokenizer.json"


class Tokenizer:
    """Text <-> token ids. Its length counts blank, which is id 0."""

    kind: ClassVar[str] = ""  # its name in `TOKENIZERS`, if its file names one
    version: ClassVar[int] = 2  # of that file; version 1 holds only characters
    file_name: ClassVar[str] = JSON_FILE
    is_large: ClassVar[bool] = False  # too large for a head that scores each token at every frame
    unknown: int = BLANK
    language: str | None = None  # of a model that has a vocabulary for each
    suppressed: Sequence[int] = ()  # a decoder's rows that it never writes
    # For each language that the published model lacks, the one whose token it has taken over.
    stand_ins: Mapping[str, str] = MappingProxyType({})
    has_added_tokens = False  # put into a published vocabulary, and perhaps never trained

    def __len__(self) -> int:
        raise NotImplementedError

    def encode(self, text: str) -> list[int]:
        """The ids of a normalised text."""
        raise NotImplementedError

    def decode(self, ids: Sequence[int]) -> str:
        """The text of some ids, with one space between words."""
        raise NotImplementedError

    def pieces(self) -> list[str]:
        """Each id's spelling, with U+2581 for a space."""
        raise NotImplementedError

    def covers(self, character: str) -> bool:
        raise NotImplementedError

    def spells(self, character: str) -> bool:
        """Whether it can write that. One that folds case covers capitals, but cannot."""
        return self.covers(character) and self.decode(self.encode(character)) == character

    def to_bytes(self) -> bytes:
        raise NotImplementedError

    @classmethod
    def from_stored(cls, arguments: dict[str, Any], version: int) -> Self:
        """The reverse of `_as_json`, for this version or an earlier one."""
        return cls(**arguments)

    def _as_json(self, **arguments: Any) -> bytes:
        stored = {"version": self.version, "kind": self.kind, "arguments": arguments}
        return json.dumps(stored, ensure_ascii=False).encode()

    def encode_within_word(self, text: str) -> list[int]:
        """Without any space that `encode` puts first."""
        return self.encode(text)

    def special_ids(self) -> list[int]:
        """The tokens that are no text."""
        return [BLANK, self.unknown]

    def token_texts(self) -> list[str]:
        """What each token writes, with its space. Parts of characters are lone surrogates."""
        texts = [""]
        for id_, piece in enumerate(self.pieces()[1:], 1):
            text = "" if id_ == self.unknown else self.decode([id_])
            texts.append(f" {text}" if piece.startswith(WORD_START) else text)
        return texts

    def allowing(self, ids: Iterable[int]) -> Self:
        """One that suppresses none of these tokens."""
        return self

    def language_named(self, name: str) -> str | None:
        """Its own name for a language, if it has a token for it."""
        return None

    def lacks(self, languages: Sequence[str]) -> list[str]:
        """Those of a run's languages that need a stand-in."""
        return []

    def spare_languages(self, taken: Collection[str]) -> list[str]:
        """Those that may stand in, but for the `taken` ones."""
        return []

    def teaching(self, languages: Sequence[str], stand_ins: Iterable[tuple[str, str]]) -> Self:
        """One that tells all these languages apart, with those stand-ins and any others needed."""
        return self

    def as_published(self) -> Self:
        """For a model that was only converted, where an older file does not say so."""
        return self


def uncovered(tokenizer: Tokenizer, characters: Counter[str]) -> list[tuple[str, int]]:
    """The characters that the tokenizer cannot write, commonest first."""
    return [(x, count) for x, count in characters.most_common() if not tokenizer.covers(x)]


def has_space_token(tokenizer: Tokenizer) -> bool:
    """Whether words are parted by a token of their own, as among characters."""
    return [piece for piece in tokenizer.pieces() if WORD_START in piece] == [WORD_START]
