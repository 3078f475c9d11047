"""A CTC head of characters, as transformers stores one for wav2vec2 and its successors."""

import re
from typing import Any, NamedTuple

from elocute.data.tokenizers.base import BLANK, WORD_START
from elocute.data.tokenizers.characters import Symbols
from elocute.importers.base import ModelPath
from elocute.importers.source import Tensors
from elocute.io.json_files import read_json_object
from elocute.runtime.errors import ElocuteError, suggestion

_BLANK = "<pad>"
_HEAD_NAMES = {"ctc.weight": "lm_head.weight", "ctc.bias": "lm_head.bias"}
_SPECIAL = re.compile(r"<[^<>]+>|\[(PAD|UNK)\]")


class Vocabulary(NamedTuple):
    ids: dict[str, int]
    language: str | None  # if the model has a vocabulary and an adapter for each
    config: dict[str, Any]  # its tokenizer_config.json


class CtcHead(NamedTuple):
    """As a `Source` has them. They are empty for a bare encoder."""

    weights: Tensors
    files: dict[str, bytes]
    origins: dict[str, str]


def read_vocabulary(model: ModelPath) -> Vocabulary:
    config = read_json_object(model.path / "tokenizer_config.json", optional=True)
    stored = read_json_object(model.path / "vocab.json", optional=True)
    if stored and "Phoneme" in str(config.get("tokenizer_class")):
        raise ElocuteError(f"{model.name} writes phonemes, which is not supported")
    if not any(isinstance(value, dict) for value in stored.values()):
        return Vocabulary(stored, None, config)
    if len(stored) == 1:
        config = config | {"target_lang": config.get("target_lang") or next(iter(stored))}
    language = model.language or config.get("target_lang")
    if language not in stored or not re.fullmatch(r"[\w-]+", language):
        raise ElocuteError(
            f"{model.name} has no language {language!r}.{suggestion(str(language), stored)} "
            f"Give one of the {len(stored):,} in its vocab.json, as --language or "
            "decode.language"
        )
    return Vocabulary(stored[language], language, config)


def ctc_head(model: ModelPath, vocabulary: Vocabulary, tensors: Tensors) -> CtcHead:
    if not vocabulary.ids or "lm_head.weight" not in tensors:
        return CtcHead({}, {}, {})
    if "lm_head.bias" not in tensors:
        raise ElocuteError(f"{model.name} has no tensor for lm_head.bias; is it whole?")
    tokenizer, rows = _tokenizer(model, vocabulary, len(tensors["lm_head.bias"]))
    weights = {ours: tensors[theirs][rows] for ours, theirs in _HEAD_NAMES.items()}
    return CtcHead(weights, {tokenizer.file_name: tokenizer.to_bytes()}, dict(_HEAD_NAMES))


def _content(token: Any) -> Any:
    return token.get("content") if isinstance(token, dict) else token


def _tokenizer(model: ModelPath, vocabulary: Vocabulary, size: int) -> tuple[Symbols, list[int]]:
    """The tokenizer, and which of the head's rows each of its ids has. Blank comes first."""
    ids, language, config = vocabulary
    names = {id_: token for token, id_ in ids.items()}
    blank = ids.get(_content(config.get("pad_token")), model.config.get("pad_token_id") or 0)
    if not {blank, *names} <= set(range(size)) | {size, size + 1} or blank >= size:
        raise ElocuteError(f"{model.name}: its vocab.json does not fit its head of {size:,} tokens")
    rows = [blank, *(row for row in range(size) if row != blank)]
    symbols = [names.get(row, f"<{row}>") for row in rows]
    unknown = _content(config.get("unk_token", "<unk>"))
    specials = [
        x for id_, x in enumerate(symbols) if id_ == BLANK or x == unknown or _SPECIAL.fullmatch(x)
    ]
    space = _content(config.get("word_delimiter_token", "|"))
    recase = str.lower if config.get("do_lower_case") else str
    spelt = {space: " "} | {x: x for x in specials}
    symbols = [spelt.get(x, recase(x)) for x in symbols]
    unknown_id = symbols.index(unknown) if unknown in symbols else BLANK
    return Symbols(symbols, specials, unknown_id, language), rows


def tokenizer_files(tokenizer: Any, processor: str) -> dict[str, Any]:
    pieces = [_BLANK, *tokenizer.pieces()[BLANK + 1 :]]
    space = WORD_START if "|" in pieces else "|"
    config = {
        "tokenizer_class": "Wav2Vec2CTCTokenizer",
        "processor_class": processor,
        "pad_token": _BLANK,
        "unk_token": pieces[tokenizer.unknown],
        "bos_token": "<s>" if "<s>" in pieces else None,
        "eos_token": "</s>" if "</s>" in pieces else None,
        "word_delimiter_token": space,
        "do_lower_case": False,
    }
    vocabulary = {piece.replace(WORD_START, space): id_ for id_, piece in enumerate(pieces)}
    return {"tokenizer_config": config, "vocab": vocabulary}
