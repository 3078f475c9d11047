"""The vocabulary that lies beside a checkpoint."""

import re
from pathlib import Path
from typing import Any

import tokenizers

from elocute.io.json_files import read_json_object
from elocute.runtime.errors import ElocuteError, gist
from elocute.text.data.vocabulary import VOCABULARY_FILE, read_tokens
from elocute.text.data.wordpiece import PretrainedVocabulary, Vocabulary, lowercases, read_tokenizer

_PLAIN_CLASSES = r"((Distil|Mobile|Conv|Squeeze)?Bert|Ernie|Electra|DPR\w+)Tokenizer(Fast|Legacy)?"
_ROBERTA_SPECIALS = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
# The keys of tokenizer_config.json that transformers puts before what tokenizer.json says.
_NORMALIZER_KEYS = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}


def beside(folder: Path, *file_names: str) -> Path | None:
    paths = (place / name for place in (folder, folder.parent) for name in file_names)
    return next((path for path in paths if path.is_file()), None)


def _listed_vocabulary(path: Path, stated: dict[str, Any]) -> Vocabulary:
    tokens = read_tokens(path)
    has_capitals = any(re.fullmatch("[A-Z][a-z]+", token) for token in tokens)
    lowercase = stated.get("do_lower_case", not has_capitals)
    return Vocabulary(tokens, lowercase, str(path), stated.get("strip_accents") is False)


def _from_merges(folder: Path) -> tokenizers.Tokenizer:
    vocabulary, merges = str(folder / "vocab.json"), str(folder / "merges.txt")
    try:
        tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE.from_file(vocabulary, merges))
        ids = tokenizer.get_vocab()
        tokenizer.post_processor = tokenizers.processors.RobertaProcessing(
            ("</s>", ids["</s>"]), ("<s>", ids["<s>"]), add_prefix_space=False
        )
    except Exception as error:  # the library has no class of its own
        raise ElocuteError(f"{folder} has no whole RoBERTa vocabulary ({gist(error)})") from None
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.add_special_tokens(_ROBERTA_SPECIALS)
    return tokenizer


def _tokenizer_in(folder: Path, stated: dict[str, Any]) -> tokenizers.Tokenizer | None:
    if (folder / "tokenizer.json").is_file():
        return read_tokenizer(folder / "tokenizer.json")
    if (folder / "merges.txt").is_file():
        tokenizer = _from_merges(folder)
    elif path := beside(folder, VOCABULARY_FILE):
        kind = str(stated.get("tokenizer_class") or "BertTokenizer")
        if not re.fullmatch(_PLAIN_CLASSES, kind):
            raise ElocuteError(
                f"{path} is for a {kind}, which cuts text otherwise than BERT does. Put its "
                "tokenizer.json beside it; or, to train it further on BERT's cuts, remove "
                "tokenizer_class from tokenizer_config.json"
            )
        tokenizer = _listed_vocabulary(path, stated).standalone()
    else:
        return None
    added = read_json_object(folder / "added_tokens.json", optional=True)
    tokenizer.add_tokens(sorted(added, key=added.__getitem__))
    return tokenizer


def _apply_stated(tokenizer: tokenizers.Tokenizer, stated: dict[str, Any]) -> None:
    if isinstance(tokenizer.normalizer, tokenizers.normalizers.BertNormalizer):
        for key in _NORMALIZER_KEYS.keys() & stated.keys():
            value = None if key == "strip_accents" and stated[key] is None else bool(stated[key])
            setattr(tokenizer.normalizer, _NORMALIZER_KEYS[key], value)
    is_bytes = isinstance(tokenizer.pre_tokenizer, tokenizers.pre_tokenizers.ByteLevel)
    if is_bytes and "add_prefix_space" in stated:
        tokenizer.pre_tokenizer.add_prefix_space = bool(stated["add_prefix_space"])


def find_vocabulary(folder: Path, is_hugging_face: bool) -> Vocabulary | None:
    stated = read_json_object(folder / "tokenizer_config.json", optional=True)
    if not is_hugging_face and (path := beside(folder, VOCABULARY_FILE)):
        return _listed_vocabulary(path, stated)
    tokenizer = _tokenizer_in(folder, stated)
    if not tokenizer:
        return None
    _apply_stated(tokenizer, stated)
    return PretrainedVocabulary(tokenizer, lowercases(tokenizer), f"the tokenizer in {folder}")
