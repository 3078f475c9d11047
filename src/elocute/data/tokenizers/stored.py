"""Tokenizers as files."""

import json
from collections.abc import Mapping
from pathlib import Path

from elocute.data.tokenizers.base import JSON_FILE, JSON_VERSION, Tokenizer
from elocute.data.tokenizers.characters import Characters
from elocute.data.tokenizers.symbols import Symbols
from elocute.data.tokenizers.word_pieces import WordPieces
from elocute.io.files import write_atomically
from elocute.runtime.errors import ElocuteError
from elocute.speech.models.whisper import tokenizer as whisper
from elocute.speech.models.whisper.tokenizer import WhisperTokenizer

_JSON_KINDS = {kind.kind: kind for kind in (Symbols, WhisperTokenizer)}
_NEWEST_VERSION = max(JSON_VERSION, whisper.JSON_VERSION)


def _migrated(tokenizer: Tokenizer, version: int, is_tuned: bool) -> Tokenizer:
    """Version 2 does not say which of Whisper's suppressed tokens a model was taught."""
    if isinstance(tokenizer, WhisperTokenizer) and version < whisper.JSON_VERSION and is_tuned:
        return tokenizer.allowing_any_text()
    return tokenizer


def _from_bytes(data: bytes, is_json: bool, origin: str, is_tuned: bool = True) -> Tokenizer:
    try:
        if not is_json:
            return WordPieces(data)
        stored = json.loads(data)
        if stored["version"] > _NEWEST_VERSION:
            raise ElocuteError(f"{origin} was written by a newer elocute; upgrade to read it")
        if "kind" in stored:
            tokenizer = _JSON_KINDS[stored["kind"]](**stored["arguments"])
            return _migrated(tokenizer, stored["version"], is_tuned)
        return Characters("".join(stored["characters"]), bool(stored["has_unknown"]))
    except (RuntimeError, KeyError, TypeError, ValueError):
        raise ElocuteError(
            f"{origin} is neither a SentencePiece model nor the tokenizer.json of an elocute run"
        ) from None


def read_tokenizer(path: Path, is_tuned: bool = True) -> Tokenizer:
    try:
        return _from_bytes(path.read_bytes(), path.suffix == ".json", str(path), is_tuned)
    except OSError as error:
        raise ElocuteError(f"{path}: cannot be read: {error.strerror}") from None


def tokenizer_among(files: Mapping[str, bytes], run: str) -> Tokenizer | None:
    """The tokenizer among a run's files, if there is one."""
    for name in (WordPieces.file_name, JSON_FILE):
        if name in files:
            return _from_bytes(files[name], name == JSON_FILE, f"{run}: {name}")
    return None


def save_tokenizer(tokenizer: Tokenizer, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for kind in (Characters, WordPieces):
        (folder / kind.file_name).unlink(missing_ok=True)
    write_atomically(folder / tokenizer.file_name, tokenizer.to_bytes())


def saved_tokenizer(folder: Path, is_tuned: bool = True) -> Tokenizer:
    """`is_tuned` is false of a published Whisper that was only converted."""
    as_json = folder / JSON_FILE
    return read_tokenizer(as_json if as_json.exists() else folder / WordPieces.file_name, is_tuned)
