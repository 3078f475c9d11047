"""Text <-> token ids. Id 0 is blank, and never stands for text."""

import io
import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Literal, Protocol

import sentencepiece
from pydantic import Field

from elocute.config.marks import COMMON, FIXED, START, Needs, unless, unset
from elocute.config.section import Location, Section, Size
from elocute.errors import ElocuteError
from elocute.files import is_text, write_atomically

BLANK = 0
"""The id of blank, the token that is never text."""
WORD_START = "\u2581"
_CHARACTERS_VERSION = 1
_RESERVED = "\u2585"  # SentencePiece's own sign for the unknown
_IS_TRAINED = unset("path"), unset("alphabet")


class TokenizerConfig(Section):
    default_effect = FIXED

    kind: Annotated[Literal["unigram", "bpe", "characters"], *_IS_TRAINED] = "unigram"
    """What is trained on the transcripts: one of SentencePiece's two models, or characters."""
    vocab_size: Annotated[
        Size, Field(ge=4, le=2**22), COMMON, *_IS_TRAINED, unless("kind", "characters")
    ] = 512
    """An upper limit on word pieces, blank included."""
    path: Annotated[Location | None, START] = None
    """A SentencePiece model or a run's `tokenizer.json`, to use as it is."""
    alphabet: Annotated[Annotated[str, Field(min_length=1)] | None, unset("path")] = None
    """The characters, in order, to use in place of training a tokenizer. Others are left out."""
    inherit: Annotated[bool | Literal["auto"], Needs("model.init")] = "auto"
    """Keep the tokenizer of `model.init`. `auto` does if it can write all the training text."""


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


class Characters:
    file_name = "tokenizer.json"

    def __init__(self, characters: Iterable[str], has_unknown: bool = True) -> None:
        """Without an unknown token, other characters are left out."""
        self.unknown = int(has_unknown)
        self._symbols = [""] * (1 + has_unknown) + list(characters)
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
            "version": _CHARACTERS_VERSION,
            "characters": self._symbols[1 + self.unknown :],
            "has_unknown": bool(self.unknown),
        }
        return json.dumps(stored, ensure_ascii=False).encode()


class WordPieces:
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

    def decode(self, ids: Sequence[int]) -> str:
        return " ".join(self._processor.decode([id_ - 1 for id_ in ids]).split())

    def covers(self, character: str) -> bool:
        return is_text(character) and self.unknown not in self.encode(character)

    def pieces(self) -> list[str]:
        return ["<blk>", *map(self._processor.id_to_piece, range(len(self._processor)))]

    def to_bytes(self) -> bytes:
        return self._model


def train_tokenizer(config: TokenizerConfig, texts: Iterable[str], alphabet: set[str]) -> Tokenizer:
    """`texts` may be a sample of the corpus; `alphabet` has every character in the whole of it."""
    if config.alphabet:
        return Characters(dict.fromkeys(config.alphabet), has_unknown=False)
    letters = sorted(alphabet - {" "})
    if not letters:
        raise ElocuteError("every training transcript is empty; there is nothing to learn")
    if config.kind == "characters":
        return Characters([" ", *letters])
    if config.vocab_size < len(letters) + 3:
        raise ElocuteError(
            f"the transcripts have {len(letters):,} different characters, so tokenizer.vocab_size "
            f"must be at least {len(letters) + 3}; raise it or set tokenizer.kind=characters"
        )
    letters = [letter for letter in letters if letter != _RESERVED]
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([*filter(None, texts), *letters]),
        model_writer=model,
        model_type=config.kind,
        vocab_size=config.vocab_size - 1,
        hard_vocab_limit=False,
        character_coverage=1.0,
        required_chars="".join(letters),
        normalization_rule_name="identity",
        max_sentence_length=2**20,
        bos_id=-1,
        eos_id=-1,
        num_threads=1,  # sums in another order would give another vocabulary
        minloglevel=2,
    )
    return WordPieces(model.getvalue())


def _from_bytes(data: bytes, is_json: bool, origin: str) -> Tokenizer:
    try:
        if not is_json:
            return WordPieces(data)
        stored = json.loads(data)
        if stored["version"] > _CHARACTERS_VERSION:
            raise ElocuteError(f"{origin} was written by a newer elocute; upgrade to read it")
        return Characters("".join(stored["characters"]), bool(stored["has_unknown"]))
    except (RuntimeError, KeyError, TypeError, ValueError):
        raise ElocuteError(
            f"{origin} is neither a SentencePiece model nor the tokenizer.json of an elocute run"
        ) from None


def read_tokenizer(path: Path) -> Tokenizer:
    try:
        return _from_bytes(path.read_bytes(), path.suffix == ".json", str(path))
    except OSError as error:
        raise ElocuteError(f"{path}: cannot be read: {error.strerror}") from None


def tokenizer_among(files: Mapping[str, bytes], run: str) -> Tokenizer | None:
    """The tokenizer among a run's files, if there is one."""
    for name in (WordPieces.file_name, Characters.file_name):
        if name in files:
            return _from_bytes(files[name], name == Characters.file_name, f"{run}: {name}")
    return None


def save_tokenizer(tokenizer: Tokenizer, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for kind in (Characters, WordPieces):
        (folder / kind.file_name).unlink(missing_ok=True)
    write_atomically(folder / tokenizer.file_name, tokenizer.to_bytes())


def saved_tokenizer(folder: Path) -> Tokenizer:
    characters = folder / Characters.file_name
    return read_tokenizer(characters if characters.exists() else folder / WordPieces.file_name)


def uncovered(tokenizer: Tokenizer, characters: Counter[str]) -> list[tuple[str, int]]:
    """The characters that the tokenizer cannot write, commonest first."""
    return [(x, count) for x, count in characters.most_common() if not tokenizer.covers(x)]
