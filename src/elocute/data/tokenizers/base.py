"""What a tokenizer is."""

import json
from collections import Counter
from collections.abc import Sequence
from typing import Any, Protocol

BLANK = 0
"""The id of blank, the token that is never text."""
WORD_START = "\u2581"
JSON_FILE = "tokenizer.json"
JSON_VERSION = 2  # version 1 held only characters; version 2 names its `kind`


class Tokenizer(Protocol):
    """Text <-> token ids. Its length counts blank, which is id 0."""

    file_name: str
    unknown: int

    def __len__(self) -> int: ...
    def covers(self, character: str) -> bool: ...
    def to_bytes(self) -> bytes: ...

    def encode(self, text: str) -> list[int]:
        """The ids of a normalised text."""

    def decode(self, ids: Sequence[int]) -> str:
        """The text of some ids, with one space between words."""

    def pieces(self) -> list[str]:
        """Each id's spelling, with U+2581 for a space."""


def uncovered(tokenizer: Tokenizer, characters: Counter[str]) -> list[tuple[str, int]]:
    """The characters that the tokenizer cannot write, commonest first."""
    return [(x, count) for x, count in characters.most_common() if not tokenizer.covers(x)]


def has_space_token(tokenizer: Tokenizer) -> bool:
    """Whether words are parted by a token of their own, as among characters."""
    return [piece for piece in tokenizer.pieces() if WORD_START in piece] == [WORD_START]


def token_texts(tokenizer: Tokenizer) -> list[str]:
    """What each token writes, with its space. Parts of characters are lone surrogates."""
    if text_bytes := getattr(tokenizer, "text_bytes", None):
        return ["", *(x.decode(errors="surrogateescape") for x in text_bytes())]
    return [
        " " * piece.startswith(WORD_START) + tokenizer.decode([id_]) * (id_ != tokenizer.unknown)
        if id_ != BLANK
        else ""
        for id_, piece in enumerate(tokenizer.pieces())
    ]


def stored_as_json(kind: str, version: int = JSON_VERSION, /, **arguments: Any) -> bytes:
    """The file of a tokenizer that `arguments` construct."""
    stored = {"version": version, "kind": kind, "arguments": arguments}
    return json.dumps(stored, ensure_ascii=False).encode()
