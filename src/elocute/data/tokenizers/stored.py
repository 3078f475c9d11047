"""Tokenizers as files."""

import json
from collections.abc import Mapping
from pathlib import Path

from elocute.config.components import TOKENIZERS
from elocute.data.tokenizers.base import JSON_FILE, Tokenizer
from elocute.data.tokenizers.characters import Characters
from elocute.data.tokenizers.word_pieces import WordPieces
from elocute.io.writing import write_atomically
from elocute.runtime.errors import ElocuteError

_FILE_NAMES = WordPieces.file_name, JSON_FILE


def _from_bytes(data: bytes, is_json: bool, origin: str) -> Tokenizer:
    try:
        if not is_json:
            return WordPieces(data)
        stored = json.loads(data)
        name = stored.get("kind")
        kind = TOKENIZERS.get(name) if name in TOKENIZERS.names() else Characters
        if stored["version"] > kind.version or (name and kind is Characters):
            raise ElocuteError(f"{origin} was written by a newer elocute; upgrade to read it")
        if name:
            return kind.from_stored(stored["arguments"], stored["version"])
        return Characters("".join(stored["characters"]), bool(stored["has_unknown"]))
    except (AttributeError, RuntimeError, KeyError, TypeError, ValueError):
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
    for name in _FILE_NAMES:
        if name in files:
            return _from_bytes(files[name], name == JSON_FILE, f"{run}: {name}")
    return None


def save_tokenizer(tokenizer: Tokenizer, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for name in _FILE_NAMES:
        (folder / name).unlink(missing_ok=True)
    write_atomically(folder / tokenizer.file_name, tokenizer.to_bytes())


def saved_tokenizer(folder: Path) -> Tokenizer:
    as_json = folder / JSON_FILE
    return read_tokenizer(as_json if as_json.exists() else folder / WordPieces.file_name)
