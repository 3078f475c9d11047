"""Whisper's byte-level tokenizer, and the special tokens that steer its decoder."""

import json
from collections.abc import Sequence
from typing import Any

import tokenizers

from elocute.data.tokenizers.base import BLANK, JSON_FILE, WORD_START, stored_as_json
from elocute.errors import gist
from elocute.files import is_text

WINDOW_SECONDS = 30
TIMESTAMPS_A_SECOND = 50
_SPACE = "\u0120"  # as byte-level models spell it


class WhisperTokenizer:
    """Whisper's ids, moved up by one to make room for blank.

    Text comes first, then the special tokens, then a timestamp for each 20 ms of a window.
    """

    kind = "whisper"
    file_name = JSON_FILE
    unknown = BLANK

    def __init__(
        self, model: dict[str, Any], specials: list[str], suppressed: list[int], multilingual: bool
    ) -> None:
        """`model` is the BPE of a `tokenizer.json`. `suppressed` has Whisper's own ids."""
        self.model = model
        self.specials = specials
        self.suppressed = suppressed
        self.is_multilingual = multilingual
        # It is not told of the special tokens, so a transcript that spells one stays text.
        try:
            self._bpe = tokenizers.Tokenizer.from_str(json.dumps({"model": model}))
        except Exception as error:  # it has no class of its own
            raise ValueError(gist(error)) from None
        self._bpe.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=True)
        self._bpe.decoder = tokenizers.decoders.ByteLevel()
        self.end = 1 + model["vocab"].get(specials[0], len(model["vocab"]))
        self._special_ids = {name: self.end + place for place, name in enumerate(specials)}
        self._first_timestamp = self.end + len(specials)
        codes = (name.strip("<|>") for name in specials[2 : specials.index("<|translate|>")])
        self.languages = list(codes) if multilingual else ["en"]

    def special(self, name: str) -> int:
        """The id of `<|name|>`."""
        return self._special_ids[f"<|{name}|>"]

    @property
    def no_speech(self) -> int:
        return self.special("notimestamps") - 1  # its name varies

    def timestamp(self, seconds: float) -> int:
        return self._first_timestamp + round(seconds * TIMESTAMPS_A_SECOND)

    def __len__(self) -> int:
        return self.timestamp(WINDOW_SECONDS) + 1

    def encode(self, text: str) -> list[int]:
        return [id_ + 1 for id_ in self._bpe.encode(text).ids]

    def encode_within_word(self, text: str) -> list[int]:
        """Without the space that `encode` puts first."""
        parts = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False).pre_tokenize_str(text)
        return [token.id + 1 for part, _ in parts for token in self._bpe.model.tokenize(part)]

    def decode(self, ids: Sequence[int]) -> str:
        text = self._bpe.decode([id_ - 1 for id_ in ids if BLANK < id_ < self.end])
        return " ".join(text.split())

    def covers(self, character: str) -> bool:
        return is_text(character)

    def _text_pieces(self) -> list[str]:
        vocabulary = self.model["vocab"]
        return sorted(vocabulary, key=vocabulary.get)[: self.end - 1]

    def pieces(self) -> list[str]:
        ticks = range(len(self) - self._first_timestamp)
        timestamps = [f"<|{tick / TIMESTAMPS_A_SECOND:.2f}|>" for tick in ticks]
        spelt = [piece.replace(_SPACE, WORD_START) for piece in self._text_pieces()]
        return ["<blk>", *spelt, *self.specials, *timestamps]

    def text_bytes(self) -> list[bytes]:
        """What each text token stands for, which may be part of a character."""
        # A printable byte is spelt as itself, and the others as the letters from U+0100 on.
        alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
        unprintable = (byte for byte in range(256) if chr(byte) not in alphabet)
        byte_of = {x: ord(x) if ord(x) < 256 else next(unprintable) for x in alphabet}
        return [bytes(map(byte_of.__getitem__, piece)) for piece in self._text_pieces()]

    def text_tokenizer_json(self) -> str:
        return self._bpe.to_str()

    def to_bytes(self) -> bytes:
        return stored_as_json(
            self.kind,
            model=self.model,
            specials=self.specials,
            suppressed=self.suppressed,
            multilingual=self.is_multilingual,
        )
