"""A Whisper in OpenAI's own `.pt` file, which has neither a tokenizer nor rules for decoding."""

import re
from collections.abc import Mapping
from typing import Any

from elocute.importers import hub
from elocute.importers.accounting import check_config, refuse_strays
from elocute.importers.base import Importer, ModelPath
from elocute.importers.names import NameMap
from elocute.importers.settings import Settings
from elocute.importers.source import Source, Tensors
from elocute.importers.torch_files import named_tensors
from elocute.io.json_files import read_json_object
from elocute.runtime.errors import ElocuteError
from elocute.speech.models.whisper.importer import Generation, whisper_source, whisper_tokenizer
from elocute.speech.models.whisper.tokenizer import WhisperTokenizer

_PROJECTIONS = {"q_proj": "query", "k_proj": "key", "v_proj": "value", "out_proj": "out"}
_BLOCK = {
    "self_attn_layer_norm": "attn_ln",
    **{f"self_attn.{name}": f"attn.{x}" for name, x in _PROJECTIONS.items()},
    "encoder_attn_layer_norm": "cross_attn_ln",
    **{f"encoder_attn.{name}": f"cross_attn.{x}" for name, x in _PROJECTIONS.items()},
    "final_layer_norm": "mlp_ln",
    "fc1": "mlp.0",
    "fc2": "mlp.2",
}
# OpenAI's names, by Hugging Face's.
OPENAI_NAMES = NameMap(
    {
        "encoder.conv1": "encoder.conv1",
        "encoder.conv2": "encoder.conv2",
        "encoder.embed_positions.weight": "encoder.positional_embedding",
        "encoder.layer_norm": "encoder.ln_post",
        "decoder.embed_tokens": "decoder.token_embedding",
        "decoder.embed_positions.weight": "decoder.positional_embedding",
        "decoder.layer_norm": "decoder.ln",
        **{
            f"{part}.layers.*.{name}": f"{part}.blocks.*.{x}"
            for part in ("encoder", "decoder")
            for name, x in _BLOCK.items()
        },
    }
)
_EMBEDDING = "decoder.token_embedding.weight"
_WRAPPERS = re.compile(r"^((module|model|_orig_mod)\.)+")  # of DDP, Lightning and torch.compile
_PUBLISHED_WIDTHS = (384, 512, 768, 1024, 1280)
_PUBLISHED_HEAD_WIDTH = 64
_ENGLISH_ONLY, _MULTILINGUAL, _WITH_CANTONESE = 51_864, 51_865, 51_866  # tokens
_TOKENIZER_HOMES = {
    _ENGLISH_ONLY: "openai/whisper-tiny.en",
    _MULTILINGUAL: "openai/whisper-tiny",
    _WITH_CANTONESE: "openai/whisper-tiny",
}


def _state_dict(stored: Any) -> Any:
    """OpenAI's key, a training script's, or the tensors alone."""
    if not isinstance(stored, dict):
        return None
    return stored.get("model_state_dict", stored.get("state_dict", stored))


class OpenAiImporter(Importer):
    def recognizes(self, model: ModelPath) -> bool:
        state = _state_dict(model.torch_file) if model.path.is_file() else None
        names = state if isinstance(state, dict) else ()
        return any(_WRAPPERS.sub("", str(name)) == _EMBEDDING for name in names)

    def read(self, model: ModelPath) -> Source:
        stored = named_tensors(_state_dict(model.torch_file), model.path)
        tensors = {_WRAPPERS.sub("", name): x for name, x in stored.items()}
        origins = OPENAI_NAMES.imported(tensors)
        refuse_strays(model.name, sorted(tensors.keys() - origins.values()))
        dims = model.torch_file.get("dims") or _published_dims(model.name, tensors)
        config = _config(Settings(dims, model.name, "dims."))
        check_config(model.name, config)
        tokenizer = _tokenizer(model, config["vocab_size"])
        renamed = {name: tensors[theirs] for name, theirs in origins.items()}
        source = whisper_source(model.name, config, {}, tokenizer, lambda: renamed)
        source.origins = {ours: origins[name] for ours, name in source.origins.items()}
        return source


def _published_dims(name: str, tensors: Tensors) -> dict[str, int]:
    """No tensor tells the number of heads, so the width has to."""
    try:
        tokens, width = tensors[_EMBEDDING].shape
        dims = {
            "n_vocab": tokens,
            "n_mels": tensors["encoder.conv1.weight"].shape[1],
            "n_text_ctx": len(tensors["decoder.positional_embedding"]),
        }
    except (LookupError, TypeError, ValueError):
        raise ElocuteError(f"{name} lacks some of Whisper's tensors; is it whole?") from None
    if width not in _PUBLISHED_WIDTHS:
        raise ElocuteError(
            f'{name} is a Whisper of an unusual width, with no "dims"; save it as '
            '{"dims": vars(model.dims), "model_state_dict": model.state_dict()}'
        )
    for side, part in (("audio", "encoder"), ("text", "decoder")):
        blocks = {x.split(".")[2] for x in tensors if x.startswith(f"{part}.blocks.")}
        dims[f"n_{side}_layer"] = len(blocks)
        dims[f"n_{side}_state"] = width
        dims[f"n_{side}_head"] = width // _PUBLISHED_HEAD_WIDTH
    return dims


def _config(dims: Settings) -> dict[str, int]:
    """As in Hugging Face's `config.json`."""
    width = dims.get("n_audio_state", int)
    dims.expect_all({"n_text_state": width, "n_audio_ctx": 1500})
    return {
        "d_model": width,
        "vocab_size": dims.get("n_vocab", int),
        "num_mel_bins": dims.get("n_mels", int),
        "max_target_positions": dims.get("n_text_ctx", int),
        "encoder_layers": dims.get("n_audio_layer", int),
        "encoder_attention_heads": dims.get("n_audio_head", int),
        "encoder_ffn_dim": 4 * width,
        "decoder_layers": dims.get("n_text_layer", int),
        "decoder_attention_heads": dims.get("n_text_head", int),
        "decoder_ffn_dim": 4 * width,
    }


def _with_cantonese(
    tokens: list[Mapping[str, Any]], suppressed: list[int]
) -> tuple[list[Mapping[str, Any]], list[int]]:
    """large-v3 has one more language, after the others, so the later ids move up."""
    translate = next(token for token in tokens if token["content"] == "<|translate|>")

    def moved(id_: int) -> int:
        return id_ + 1 if id_ >= translate["id"] else id_

    shifted = [{**token, "id": moved(token["id"])} for token in tokens]
    return [*shifted, {**translate, "content": "<|yue|>"}], list(map(moved, suppressed))


def _tokenizer(model: ModelPath, size: int) -> WhisperTokenizer:
    if size not in _TOKENIZER_HOMES:
        raise ElocuteError(
            f"{model.name} has {size:,} tokens, unlike any Whisper of OpenAI's, and no tokenizer; "
            "convert it to a folder of transformers, with the tokenizer that it was trained with"
        )
    try:
        stored, rules = (
            read_json_object(hub.download_file(_TOKENIZER_HOMES[size], file))
            for file in ("tokenizer.json", "generation_config.json")
        )
    except ElocuteError as error:
        raise ElocuteError(f"{model.name} takes its tokenizer from the hub. {error}") from None
    suppressed = rules["suppress_tokens"]
    if size == _WITH_CANTONESE:
        stored["added_tokens"], suppressed = _with_cantonese(stored["added_tokens"], suppressed)
    generation: Generation = {"suppress_tokens": suppressed}
    return whisper_tokenizer(model.name, stored, size, generation)
