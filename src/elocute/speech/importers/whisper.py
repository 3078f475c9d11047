"""A Whisper in Hugging Face's layout, of any size."""

import json
import re
from pathlib import Path
from typing import Any, NotRequired

from typing_extensions import TypedDict

from elocute.data.tokenizers.whisper import WINDOW_SECONDS, WhisperTokenizer
from elocute.errors import ElocuteError, gist, import_extra
from elocute.files import read_json_object, read_stored
from elocute.importers.base import Importer, ModelPath
from elocute.importers.hub import read_tensors
from elocute.importers.source import Source, Tensors
from elocute.speech.encoders.normalizer import Normalizer

# Parts of a tensor's name: transformers' and ours. Each list is applied in order.
NAMES = (
    ("model.encoder.embed_positions.weight", "encoder.positions"),
    ("model.encoder.layer_norm.", "encoder.norm."),
    ("model.encoder.conv1.", "encoder.first_convolution."),
    ("model.encoder.conv2.", "encoder.second_convolution."),
    ("model.encoder.layers.", "encoder.blocks."),
    ("model.decoder.embed_positions.", "attention.positions."),
    ("model.decoder.embed_tokens.", "attention.embedding."),
    ("model.decoder.layer_norm.", "attention.norm."),
    ("model.decoder.layers.", "attention.blocks."),
    (".self_attn_layer_norm.", ".attention_norm."),
    (".self_attn.", ".attention."),
    (".encoder_attn_layer_norm.", ".cross_norm."),
    (".encoder_attn.", ".cross_attention."),
    (".final_layer_norm.", ".feed_forward_norm."),
    (".q_proj.", ".query."),
    (".k_proj.", ".key."),
    (".v_proj.", ".value."),
    (".out_proj.", ".output."),
    (".fc1.", ".expand."),
    (".fc2.", ".contract."),
)
_ENGLISH_ONLY_VOCABULARY = 51_864


class _Sizes(TypedDict):
    d_model: int
    encoder_layers: int
    encoder_attention_heads: int
    encoder_ffn_dim: int
    decoder_layers: int
    decoder_attention_heads: int
    decoder_ffn_dim: int
    num_mel_bins: int
    max_target_positions: int
    vocab_size: int
    activation_function: NotRequired[str]
    suppress_tokens: NotRequired[list[int] | None]


class WhisperImporter(Importer):
    def recognizes(self, model: ModelPath) -> bool:
        return model.model_type == "whisper"

    def read(self, model: ModelPath) -> Source:
        sizes = read_stored(model.path / "config.json", _Sizes)
        generation = read_json_object(model.path / "generation_config.json", optional=True)
        if sizes.get("activation_function", "gelu") != "gelu":
            raise ElocuteError(f"{model.name} has an activation other than Whisper's GELU")
        tokenizer = _tokenizer(model, sizes, generation)
        tensors = read_tensors(model.path)
        _check_tied(model.name, tensors)
        origins = {_our_name(name): name for name in tensors if name != "proj_out.weight"}
        return Source(
            model.name,
            is_speech=True,
            settings=_settings(sizes, generation),
            weights={ours: tensors[theirs] for ours, theirs in origins.items()}
            | Normalizer(sizes["num_mel_bins"], "none").state_dict(prefix="encoder.normalizer."),
            files={tokenizer.file_name: tokenizer.to_bytes()},
            origins=origins,
            recipe="finetune",
            essential=r"(encoder|attention)\.",
            untouched={
                "features.padded": True,
                "decode.segment_seconds": WINDOW_SECONDS,
                **_task_of(generation, tokenizer),
            },
        )


def _our_name(name: str) -> str:
    name = name if name.startswith("model.") else f"model.{name}"
    for theirs, ours in NAMES:
        name = name.replace(theirs, ours)
    return name


def _check_tied(name: str, tensors: Tensors) -> None:
    embedding = "model.decoder.embed_tokens.weight"
    output = tensors.get("proj_out.weight")
    if output is not None and not tensors.setdefault(embedding, output).equal(output):
        raise ElocuteError(f"{name} has an output layer apart from its embedding, unlike Whisper")


def _settings(sizes: _Sizes, generation: dict[str, Any]) -> dict[str, Any]:
    width = sizes["d_model"]
    blocks = sizes["decoder_layers"]
    # A distilled model may list the heads of its teacher, which had more blocks.
    heads = generation.get("alignment_heads") or []
    return {
        "features.kind": "whisper",
        "features.sample_rate": 16_000,
        "features.mel_bins": sizes["num_mel_bins"],
        "model.encoder.kind": "whisper",
        "model.encoder.normalize": "none",
        "model.encoder.blocks": sizes["encoder_layers"],
        "model.encoder.width": width,
        "model.encoder.heads": sizes["encoder_attention_heads"],
        "model.encoder.expansion": sizes["encoder_ffn_dim"] // width,
        "model.head.kind": "attention",
        "model.head.blocks": blocks,
        "model.head.heads": sizes["decoder_attention_heads"],
        "model.head.expansion": sizes["decoder_ffn_dim"] // width,
        "model.head.positions": sizes["max_target_positions"],
        "model.head.alignment_heads": heads if all(x[0] < blocks for x in heads) else [],
    }


def _task_of(generation: dict[str, Any], tokenizer: WhisperTokenizer) -> dict[str, Any]:
    """A fine-tuned model may say which language and task it is for."""
    language = str(generation.get("language") or "").strip("<|>").lower()
    if language and language not in tokenizer.languages:
        whisper = "transformers.models.whisper.tokenization_whisper"
        language = import_extra(whisper, "hub", "This model").TO_LANGUAGE_CODE.get(language)
    return {
        "model.head.language": language or None,
        "model.head.translate": generation.get("task") == "translate",
    }


def _tokenizer_json(folder: Path) -> dict[str, Any]:
    if (folder / "tokenizer.json").exists():
        return read_json_object(folder / "tokenizer.json")
    if not (folder / "vocab.json").exists():
        raise ElocuteError(
            f"{folder} has no tokenizer; copy in the tokenizer.json of the Whisper it came from"
        )
    transformers = import_extra("transformers", "hub", "A tokenizer with no tokenizer.json")
    return json.loads(
        transformers.WhisperTokenizer.from_pretrained(folder).backend_tokenizer.to_str()
    )


def _tokenizer(model: ModelPath, sizes: _Sizes, generation: dict[str, Any]) -> WhisperTokenizer:
    suppressed = generation.get("suppress_tokens", sizes.get("suppress_tokens")) or []
    multilingual = generation.get("is_multilingual", sizes["vocab_size"] > _ENGLISH_ONLY_VOCABULARY)
    try:
        stored = _tokenizer_json(model.path)
        added = (
            token["content"] for token in sorted(stored["added_tokens"], key=lambda x: x["id"])
        )
        specials = [name for name in added if not re.fullmatch(r"<\|[\d.]+\|>", name)]
        tokenizer = WhisperTokenizer(stored["model"], specials, suppressed, multilingual)
        tokenizer.special("notimestamps")
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise ElocuteError(
            f"{model.name}: its tokenizer is not Whisper's ({gist(error)})"
        ) from None
    if len(tokenizer) - 1 != sizes["vocab_size"]:
        raise ElocuteError(
            f"{model.name} has {sizes['vocab_size']:,} tokens, and its tokenizer "
            f"{len(tokenizer) - 1:,}; give it the tokenizer that it was trained with"
        )
    return tokenizer
