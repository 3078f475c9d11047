"""Qwen3-ASR's tokenizer, and its files in Hugging Face's layout."""

import json
from collections.abc import Iterable
from typing import Any

from elocute.data.languages import language_code
from elocute.importers.base import ModelPath
from elocute.io.json_files import read_json_object
from elocute.runtime.errors import ElocuteError
from elocute.speech.heads.llm.tokenizer import LlmTokenizer

TURN_START, TURN_END, TEXT_END = "<|im_start|>", "<|im_end|>", "<|endoftext|>"
AUDIO_START, AUDIO_PAD, AUDIO_END = "<|audio_start|>", "<|audio_pad|>", "<|audio_end|>"
TRANSCRIPT_START = "<asr_text>"
_STEERING = TURN_START, TURN_END, TEXT_END, AUDIO_START, AUDIO_PAD, AUDIO_END, TRANSCRIPT_START
_LANGUAGES = dict(
    pair.split(":")
    for pair in """
        zh:Chinese en:English yue:Cantonese ar:Arabic de:German fr:French es:Spanish pt:Portuguese
        id:Indonesian it:Italian ko:Korean ru:Russian th:Thai vi:Vietnamese ja:Japanese tr:Turkish
        hi:Hindi ms:Malay nl:Dutch sv:Swedish da:Danish fi:Finnish pl:Polish cs:Czech tl:Filipino
        fa:Persian el:Greek ro:Romanian hu:Hungarian mk:Macedonian
    """.split()
)
# Where Qwen's BPE parts a text before it merges. Only a tokenizer.json states it.
_WORDS = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_BYTE_LEVEL = {
    "type": "ByteLevel",
    "add_prefix_space": False,
    "trim_offsets": False,
    "use_regex": False,
}
_ADDED_DEFAULTS = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized", "special"), False)


class Qwen3AsrTokenizer(LlmTokenizer):
    kind = "qwen3-asr"
    starts_with_space = False

    def steering_row(self, token: str) -> int:
        """Of one of those that every Qwen3-ASR has."""
        row = self.row_of(token)
        assert row is not None
        return row

    def files(self) -> dict[str, str]:
        """By name, as transformers and sherpa-onnx read them."""
        model = self.pipeline["model"]
        merges = (x if isinstance(x, str) else " ".join(x) for x in model["merges"])
        added = [_ADDED_DEFAULTS | token for token in self.added]
        config = {
            "tokenizer_class": "Qwen2Tokenizer",
            "eos_token": TURN_END,
            "pad_token": TEXT_END,
            "unk_token": None,
            "extra_special_tokens": {
                "audio_token": AUDIO_PAD,
                "audio_bos_token": AUDIO_START,
                "audio_eos_token": AUDIO_END,
            },
            "added_tokens_decoder": {
                x["id"]: {key: value for key, value in x.items() if key != "id"} for x in added
            },
        }
        whole = self.pipeline | {"added_tokens": added, "decoder": _BYTE_LEVEL}
        return {
            "vocab.json": json.dumps(model["vocab"], ensure_ascii=False),
            "merges.txt": "".join(f"{line}\n" for line in ["#version: 0.2", *merges]),
            "tokenizer.json": json.dumps(whole, ensure_ascii=False),
            "tokenizer_config.json": json.dumps(config, ensure_ascii=False, indent=2),
        }


def _from_older_files(model: ModelPath) -> dict[str, Any]:
    """What a `tokenizer.json` would hold."""
    if not {"vocab.json", "merges.txt", "tokenizer_config.json"} <= set(model.files):
        raise ElocuteError(
            f"{model.name} has no tokenizer; copy in the tokenizer.json of the Qwen3-ASR it came "
            "from, or its vocab.json, merges.txt and tokenizer_config.json"
        )
    lines = (model.path / "merges.txt").read_text(encoding="utf-8", errors="replace").splitlines()
    merges = [line.split(" ") for line in lines if line and not line.startswith("#version")]
    added = read_json_object(model.path / "tokenizer_config.json").get("added_tokens_decoder", {})
    split = {"type": "Split", "pattern": {"Regex": _WORDS}, "behavior": "Isolated", "invert": False}
    vocabulary = read_json_object(model.path / "vocab.json")
    return {
        "normalizer": {"type": "NFC"},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [split, _BYTE_LEVEL]},
        "model": {"type": "BPE", "vocab": vocabulary, "merges": merges},
        "added_tokens": [{"id": int(row), **token} for row, token in added.items()],
    }


def _languages(names: Iterable[str]) -> dict[str, str]:
    """The published ones, and any others that a config names."""
    others = (name for name in names if name not in _LANGUAGES.values())
    return _LANGUAGES | {code: name for name in others if (code := language_code(name))}


def read_tokenizer(model: ModelPath, rows: int, language_names: Iterable[str]) -> Qwen3AsrTokenizer:
    try:
        if "tokenizer.json" in model.files:
            stored = read_json_object(model.path / "tokenizer.json")
        else:
            stored = _from_older_files(model)
        added = {token["content"]: token["id"] for token in stored["added_tokens"]}
    except (AttributeError, KeyError, TypeError, ValueError):
        added = {}
    if lacking := [token for token in _STEERING if token not in added]:
        raise ElocuteError(
            f"{model.name}: its tokenizer has no {lacking[0]}; give it the tokenizer that it was "
            "trained with"
        )
    ends = [added[TURN_END], added[TEXT_END]]
    tokenizer = Qwen3AsrTokenizer.of(model.name, stored, rows, added[TURN_START], ends)
    tokenizer.languages = _languages(language_names)
    return tokenizer
