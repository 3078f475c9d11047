"""A token for each character."""

import json
import re
from collections.abc import Collection, Iterable, Sequence

from elocute.data.tokenizers.base import BLANK, WORD_START, Tokenizer


class Characters(Tokenizer):
    def __init__(self, characters: Iterable[str], has_unknown: bool = True) -> None:
        """Without an unknown token, other characters are left out."""
        self.unknown = 1 if has_unknown else 0
        self._texts = [""] * (1 + self.unknown) + list(characters)
        self._ids = {symbol: id_ for id_, symbol in enumerate(self._texts) if symbol}

    def __len__(self) -> int:
        return len(self._texts)

    def encode(self, text: str) -> list[int]:
        return [id_ for character in text if (id_ := self._ids.get(character, self.unknown))]

    def covers(self, character: str) -> bool:
        return character in self._ids

    def pieces(self) -> list[str]:
        spelt = [symbol.replace(" ", WORD_START) or "<unk>" for symbol in self._texts[1:]]
        return ["<blk>", *spelt]

    def decode(self, ids: Sequence[int]) -> str:
        return " ".join("".join(self._texts[id_] for id_ in ids).split())

    def to_bytes(self) -> bytes:
        stored = {
            "version": 1,
            "characters": self._texts[1 + self.unknown :],
            "has_unknown": bool(self.unknown),
        }
        return json.dumps(stored, ensure_ascii=False).encode()


class Symbols(Characters):
    """The vocabulary of a pretrained CTC model: its letters, and a few tokens that are no text."""

    kind = "symbols"

    def __init__(
        self, symbols: list[str], specials: list[str], unknown: int, language: str | None = None
    ) -> None:
        """`symbols` starts with blank. `language` is for a model with several vocabularies."""
        self.symbols = symbols
        self.specials = specials
        self.unknown = unknown
        self.language = language
        self._texts = ["" if symbol in specials else symbol for symbol in symbols]
        self._ids = {text: id_ for id_, text in enumerate(self._texts) if text}
        longest_first = sorted(self._ids, key=len, reverse=True)
        self._pattern = re.compile("|".join([*map(re.escape, longest_first), "."]), re.DOTALL)

    def special_ids(self) -> list[int]:
        return [id_ for id_, text in enumerate(self._texts) if not text]

    def _id_of(self, text: str) -> int:
        """A vocabulary with letters of one case stands for both."""
        return self._ids.get(text) or self._ids.get(text.swapcase(), self.unknown)

    def encode(self, text: str) -> list[int]:
        return [id_ for part in self._pattern.findall(text) if (id_ := self._id_of(part))]

    def pieces(self) -> list[str]:
        return ["<blk>", *(symbol.replace(" ", WORD_START) for symbol in self.symbols[BLANK + 1 :])]

    def adapted_to(self, characters: Collection[str]) -> "Symbols":
        """One that can write these characters, in which every symbol keeps its id.

        Letters change their case if the text has only the other one. New characters come last.
        """
        letters = "".join(characters)
        symbols = self.symbols
        if letters.islower() or letters.isupper():
            recase = str.lower if letters.islower() else str.upper
            symbols = [x if x in self.specials else recase(x) for x in symbols]
        if len(set(symbols)) < len(symbols):  # it has both cases
            symbols = self.symbols
        added = sorted(set(characters) - set(symbols))
        return Symbols([*symbols, *added], self.specials, self.unknown, self.language)

    def to_bytes(self) -> bytes:
        return self._as_json(
            symbols=self.symbols,
            specials=self.specials,
            unknown=self.unknown,
            language=self.language,
        )
