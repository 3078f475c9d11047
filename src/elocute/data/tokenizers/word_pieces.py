"""SentencePiece's models."""

from collections.abc import Sequence

import sentencepiece

from elocute.data.tokenizers.base import Tokenizer
from elocute.io.text import is_text

_NO_LETTER = "\U0010fffd"


class WordPieces(Tokenizer):
    """Any SentencePiece model, with its ids moved up by one to make room for blank."""

    file_name = "tokenizer.model"

    def __init__(self, model: bytes) -> None:
        self._model = model
        self._processor = sentencepiece.SentencePieceProcessor()
        self._processor.LoadFromSerializedProto(model)
        self.unknown: int = self._processor.unk_id() + 1

    def __len__(self) -> int:
        return len(self._processor) + 1

    def encode(self, text: str) -> list[int]:
        return [id_ + 1 for id_ in self._processor.encode(text)]

    def encode_within_word(self, text: str) -> list[int]:
        """Without the space that `encode` puts first, which goes to an unknown token instead."""
        ids = self.encode(_NO_LETTER + text)
        return ids[ids.index(self.unknown) + 1 :] if self.unknown in ids else self.encode(text)

    def decode(self, ids: Sequence[int]) -> str:
        return " ".join(self._processor.decode([id_ - 1 for id_ in ids]).split())

    def covers(self, character: str) -> bool:
        return is_text(character) and self.unknown not in self.encode(character)

    def pieces(self) -> list[str]:
        return ["<blk>", *map(self._processor.id_to_piece, range(len(self._processor)))]

    def to_bytes(self) -> bytes:
        return self._model
