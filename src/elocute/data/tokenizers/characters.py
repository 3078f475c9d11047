"""A token for each character."""

import json
from collections.abc import Iterable, Sequence

from elocute.data.tokenizers.base import WORD_START, Tokenizer


class Characters(Tokenizer):
    def __init__(self, characters: Iterable[str], has_unknown: bool = True) -> None:
        """Without an unknown token, other characters are left out."""
        self.unknown = 1 if has_unknown else 0
        self._symbols = [""] * (1 + self.unknown) + list(characters)
        self._ids = {symbol: id_ for id_, symbol in enumerate(self._symbols) if symbol}

    def __len__(self) -> int:
        return len(self._symbols)

    def encode(self, text: str) -> list[int]:
        return [id_ for character in text if (id_ := self._ids.get(character, self.unknown))]

    def covers(self, character: str) -> bool:
        return character in self._ids

    def pieces(self) -> list[str]:
        spelt = [symbol.replace(" ", WORD_START) or "<unk>" for symbol in self._symbols[1:]]
        return ["<blk>", *spelt]

    def decode(self, ids: Sequence[int]) -> str:
        return " ".join("".join(self._symbols[id_] for id_ in ids).split())

    def to_bytes(self) -> bytes:
        stored = {
            "version": 1,
            "characters": self._symbols[1 + self.unknown :],
            "has_unknown": bool(self.unknown),
        }
        return json.dumps(stored, ensure_ascii=False).encode()
