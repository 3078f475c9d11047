"""A language model's own BPE, with the names of the languages that it has been taught."""

import copy
import functools
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, Self

import tokenizers

from elocute.data.languages import language_code, language_name
from elocute.data.tokenizers.base import WORD_START, Tokenizer
from elocute.data.tokenizers.byte_level import SPACE, bytes_of
from elocute.io.text import is_text
from elocute.runtime.errors import ElocuteError, gist

_BYTE = re.compile(r"<0x([0-9A-F]{2})>")
_MARKUP = re.compile(r"<.+>")
_PIPELINE = ("normalizer", "pre_tokenizer", "model")


class LlmTokenizer(Tokenizer):
    """The language model's ids, moved up by one to make room for blank.

    It is a BPE of bytes, as in Llama 3 and Qwen, or SentencePiece's, as in Llama 2.
    """

    kind = "llm"
    is_large = True
    starts_with_space: ClassVar[bool] = True  # so that a first word has its usual token

    def __init__(
        self,
        pipeline: dict[str, Any],
        added: list[dict[str, Any]],
        rows: int,
        start: int,
        ends: list[int],
        languages: Mapping[str, str],
    ) -> None:
        """`pipeline` and `added` are as in a `tokenizer.json`, and the numbers are the model's.

        `languages` has each one's name in a prompt, by its code.
        """
        self.pipeline = pipeline
        self.added = added
        self.rows = rows
        self.start = start
        self.ends = ends
        self.languages = dict(languages)
        self._is_of_bytes = not pipeline["model"].get("byte_fallback")
        self._spellings = {row: piece for piece, row in pipeline["model"]["vocab"].items()}
        self._added = {token["id"]: token["content"] for token in added}
        steering = (x["id"] for x in added if x.get("special") or _MARKUP.fullmatch(x["content"]))
        self._steering = {*steering, start, *ends}

    @classmethod
    def of(
        cls, name: str, stored: Mapping[str, Any], rows: int, start: int, ends: list[int]
    ) -> Self:
        """From the `tokenizer.json` of the model `name`, whose embedding has so many `rows`."""
        try:
            pipeline = {key: stored.get(key) for key in _PIPELINE}
            tokenizer = cls(pipeline, stored["added_tokens"], rows, start, ends, {})
            _check_kind(tokenizer.pipeline)
            tokenizer.encode("a")
            used = [*tokenizer._spellings, *tokenizer._added, start, *ends]
            fits = min(used) >= 0 and max(used) < rows
        except Exception as error:  # `tokenizers` has no class of its own
            raise ElocuteError(
                f"{name}: its tokenizer is not a BPE like Llama's or Qwen's ({gist(error)}); give "
                "it the tokenizer.json that it was trained with"
            ) from None
        if not fits:
            raise ElocuteError(
                f"{name} has {rows:,} tokens, and its tokenizer {max(used) + 1:,}; give it the "
                "tokenizer that it was trained with"
            )
        return tokenizer

    @functools.cached_property
    def bpe(self) -> tokenizers.Tokenizer:
        """It is not told of the added tokens, so a transcript that spells one stays text."""
        if self._is_of_bytes:
            return tokenizers.Tokenizer.from_str(json.dumps(self.pipeline))
        # Its own steps would put a space before every text.
        bpe = tokenizers.Tokenizer.from_str(json.dumps({"model": self.pipeline["model"]}))
        bpe.normalizer = tokenizers.normalizers.Replace(" ", WORD_START)
        return bpe

    def row_of(self, token: str) -> int | None:
        """Of an added token."""
        return next((row for row, content in self._added.items() if content == token), None)

    def writes(self, row: int) -> bool:
        """Whether that row of the embedding is text."""
        return row not in self._steering and (row in self._spellings or row in self._added)

    def _bytes(self, row: int) -> bytes:
        if not self.writes(row):
            return b""
        if row in self._added:
            return self._added[row].encode()
        piece = self._spellings[row]
        if self._is_of_bytes:
            return bytes_of(piece)
        byte = _BYTE.fullmatch(piece)
        return bytes.fromhex(byte[1]) if byte else piece.replace(WORD_START, " ").encode()

    def __len__(self) -> int:
        return self.rows + 1

    def encode(self, text: str) -> list[int]:
        needs_space = self.starts_with_space and text and not text.startswith(" ")
        return self.encode_within_word(f" {text}" if needs_space else text)

    def encode_within_word(self, text: str) -> list[int]:
        return [row + 1 for row in self.bpe.encode(text).ids]

    def decode(self, ids: Sequence[int]) -> str:
        data = b"".join(self._bytes(id_ - 1) for id_ in ids)
        return " ".join(data.decode(errors="replace").split())

    def covers(self, character: str) -> bool:
        return is_text(character)

    def pieces(self) -> list[str]:
        space = SPACE if self._is_of_bytes else " "
        spelt = {row: x.replace(space, WORD_START) for row, x in self._spellings.items()}
        spelt |= {row: x.replace(" ", WORD_START) for row, x in self._added.items()}
        return ["<blk>", *(spelt.get(row, f"<unused{row}>") for row in range(self.rows))]

    def token_texts(self) -> list[str]:
        return ["", *(self._bytes(x).decode(errors="surrogateescape") for x in range(self.rows))]

    def special_ids(self) -> list[int]:
        return [id_ for id_ in range(len(self)) if not self.writes(id_ - 1)]

    def language_named(self, name: str) -> str | None:
        code = name if name in self.languages else language_code(name)
        return code if code in self.languages else None

    def teaching(self, languages: Sequence[str], stand_ins: Iterable[tuple[str, str]]) -> Self:
        if list(stand_ins):
            raise ElocuteError(
                "tokenizer.stand_ins is for Whisper; a language model learns any language under "
                "its name, so leave it out"
            )
        tokenizer = copy.copy(self)
        new = {x: language_name(x).title() for x in languages if x not in self.languages}
        tokenizer.languages = self.languages | new
        return tokenizer

    def to_bytes(self) -> bytes:
        return self._as_json(
            pipeline=self.pipeline,
            added=self.added,
            rows=self.rows,
            start=self.start,
            ends=self.ends,
            languages=self.languages,
        )


def _check_kind(pipeline: Mapping[str, Any]) -> None:
    model = pipeline["model"]
    if "merges" not in model:
        raise ValueError("it has no merges")
    if not (model.get("byte_fallback") or "ByteLevel" in json.dumps(pipeline["pre_tokenizer"])):
        raise ValueError("it cannot spell every byte")
