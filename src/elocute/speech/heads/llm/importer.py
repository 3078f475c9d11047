"""A Llama or a Qwen3 in Hugging Face's layout."""

from collections.abc import Mapping
from typing import Any

from elocute.importers.accounting import needless
from elocute.importers.base import ModelPath
from elocute.importers.cards import stated_license
from elocute.importers.names import NameMap
from elocute.importers.settings import Settings
from elocute.importers.source import Source, Tensors
from elocute.io.json_files import read_json_object
from elocute.io.paths import expand_home, is_local_model
from elocute.runtime.errors import ElocuteError
from elocute.speech.heads.llm.tokenizer import LlmTokenizer

_MODEL_TYPES = ("llama", "qwen3")
_BLOCK = {
    "attention_norm": "input_layernorm",
    "attention.query": "self_attn.q_proj",
    "attention.key": "self_attn.k_proj",
    "attention.value": "self_attn.v_proj",
    "attention.output": "self_attn.o_proj",
    "attention.query_norm": "self_attn.q_norm",
    "attention.key_norm": "self_attn.k_norm",
    "feed_forward_norm": "post_attention_layernorm",
    "gate": "mlp.gate_proj",
    "expand": "mlp.up_proj",
    "contract": "mlp.down_proj",
}
# Our keys under `model.head`, and theirs.
SIZE_KEYS = {
    "blocks": "num_hidden_layers",
    "width": "hidden_size",
    "heads": "num_attention_heads",
    "inner_width": "intermediate_size",
}
_SCALING_KEYS = ("factor", "low_freq_factor", "high_freq_factor")
NEEDLESS = r"\.rotary_emb\.inv_freq$|(^|\.)lm_head\.weight$"


def language_model_names(body: str, output: str) -> dict[str, str]:
    """Theirs by ours, where their model is named `body` and its output layer `output`."""
    names = {"llm.embedding": f"{body}.embed_tokens", "llm.norm": f"{body}.norm"}
    names |= {f"llm.blocks.*.{ours}": f"{body}.layers.*.{x}" for ours, x in _BLOCK.items()}
    return names | {"llm.output": output}


def _rotary_settings(config: Settings) -> dict[str, Any]:
    rotary = config.section("rope_parameters") or config.section("rope_scaling")
    base = rotary.get("rope_theta", float, config.get("rope_theta", float, 10_000))
    for section in (config, rotary):
        section.expect("partial_rotary_factor", 1, None)
    # Multimodal sections all have the same position where there is no image.
    kind = rotary.expect(
        "rope_type" if "rope_type" in rotary else "type", "default", "llama3", "mrope"
    )
    if kind != "llama3":
        return {"rotary_base": base, "rotary_scaling": None}
    factors = [rotary.get(key, float) for key in _SCALING_KEYS]
    positions = rotary.get("original_max_position_embeddings", int)
    return {"rotary_base": base, "rotary_scaling": [*factors, positions]}


def language_model_settings(config: Settings, is_qwen: bool) -> dict[str, Any]:
    """All but whether the output layer is tied, which depends on the tensors too."""
    config.expect("hidden_act", "silu")
    for key in ("attention_bias", "mlp_bias", "use_sliding_window"):
        config.expect(key, False, None)
    head: dict[str, Any] = {ours: config.get(theirs, int) for ours, theirs in SIZE_KEYS.items()}
    usual_head_width = 128 if is_qwen else head["width"] // max(head["heads"], 1)
    head |= {
        "kind": "llm",
        "key_heads": config.get("num_key_value_heads", int, head["heads"]),
        "head_width": config.get("head_dim", int, usual_head_width),
        "head_norm": is_qwen,
        "norm_epsilon": config.get("rms_norm_eps", float, 1e-6),
        **_rotary_settings(config),
    }
    return {f"model.head.{key}": value for key, value in head.items()}


def origins_of(tensors: Tensors, names: NameMap, is_tied: bool) -> dict[str, str]:
    """Their name for each of ours. An output layer that is a copy of the embedding is left out."""
    origins = names.imported(tensors)
    output, embedding = origins.get("llm.output.weight"), origins.get("llm.embedding.weight")
    if is_tied and output and (not embedding or tensors[output].equal(tensors[embedding])):
        origins.setdefault("llm.embedding.weight", origins.pop("llm.output.weight"))
    return origins


def tied_setting(origins: Mapping[str, str], is_tied: bool) -> dict[str, bool]:
    """One that is stored apart from the embedding is used, whatever the config says."""
    return {"model.head.tied": is_tied and "llm.output.weight" not in origins}


def _tokenizer(model: ModelPath, config: Settings) -> LlmTokenizer:
    if "tokenizer.json" not in model.files:
        raise ElocuteError(f"{model.name} has no tokenizer.json; copy in that of its base model")
    listed = model.config.get("eos_token_id")
    ends = listed if isinstance(listed, list) and listed else [config.get("eos_token_id", int)]
    start = config.get("bos_token_id", int, ends[0])
    stored = read_json_object(model.path / "tokenizer.json")
    return LlmTokenizer.of(model.name, stored, config.get("vocab_size", int), start, ends)


def read_language_model(name: str) -> Source:
    """`name` is a folder or, failing that, a name on the hub."""
    model = ModelPath(name, expand_home(name))
    if not is_local_model(model.path):
        model = model.on_hub()
    if model.model_type not in _MODEL_TYPES:
        found = f"a {model.model_type} model" if model.model_type else "no Hugging Face model"
        raise ElocuteError(f"model.head.init: {name} is {found}; give a Llama or a Qwen3")
    config = Settings(model.config, name)
    settings = language_model_settings(config, is_qwen=model.model_type == "qwen3")
    is_tied = config.get("tie_word_embeddings", bool, False)
    tokenizer = _tokenizer(model, config)
    tensors = model.read_tensors()
    origins = origins_of(tensors, NameMap(language_model_names("model", "lm_head")), is_tied)
    return Source(
        name,
        is_speech=False,
        settings=settings | tied_setting(origins, is_tied),
        weights={ours: tensors[theirs] for ours, theirs in origins.items()},
        files={tokenizer.file_name: tokenizer.to_bytes()},
        origins=origins,
        skipped=needless(name, tensors, origins.values(), NEEDLESS),
        essential=r"llm\.",
        pinned=model.repository.pinned if model.repository else None,
        license=stated_license(model.path),
    )
