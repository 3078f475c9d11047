"""`bert_config.json`, `ernie_config.json` and Hugging Face's `config.json` -> settings."""

from pathlib import Path
from typing import Any

from elocute.importers.settings import Settings
from elocute.io.json_files import read_json_object
from elocute.runtime.errors import ElocuteError

# Each `model_type` that is read, and its `model.bert.family`.
FAMILIES = {name: name for name in ("bert", "distilbert", "roberta", "xlm-roberta", "mobilebert")}
FAMILIES["ernie"] = "bert"
SIZES = {
    "num_hidden_layers": "layers",
    "hidden_size": "width",
    "num_attention_heads": "heads",
    "max_position_embeddings": "max_positions",
    "vocab_size": "vocab_size",
}
DISTILBERT_KEYS = {
    "num_hidden_layers": "n_layers",
    "hidden_size": "dim",
    "num_attention_heads": "n_heads",
    "intermediate_size": "hidden_dim",
    "hidden_act": "activation",
    "hidden_dropout_prob": "dropout",
    "attention_probs_dropout_prob": "attention_dropout",
}
MOBILEBERT_FORM = {
    "trigram_input": True,
    "use_bottleneck": True,
    "use_bottleneck_attention": False,
    "key_query_shared_bottleneck": True,
    "normalization_type": "no_norm",
}
BERT_EPSILON = 1e-12
PADDLE_EPSILON = 1e-5  # of Paddle's LayerNorm, unless a config gives another
_ACTIVATIONS = {"gelu": "gelu", "relu": "relu"}
_ACTIVATIONS |= dict.fromkeys(("gelu.approximate", "gelu_new", "gelu_pytorch_tanh"), "gelu_tanh")
_SHARING = {
    "normal": "repeat_layers",
    "outer_share": "repeat_layers",
    "inner_share": "repeat_block",
}


def unused_positions(family: str, pad_id: int) -> int:
    """RoBERTa counts positions from one past its padding's id."""
    return pad_id + 1 if family.endswith("roberta") else 0


def _family_settings(family: str, stored: dict[str, Any], path: Path) -> dict[str, Any]:
    checked = Settings(stored, str(path))
    if family == "distilbert":
        return {"types": 1, "pooler": "relu"}
    if family == "mobilebert":
        checked.expect_all(MOBILEBERT_FORM)
        return {
            "embedding_width": checked.get("embedding_size", int, 128),
            "bottleneck_width": checked.get("intra_bottleneck_size", int, 128),
            "feed_forwards": checked.get("num_feedforward_networks", int, 4),
            "pooler": "tanh" if stored.get("classifier_activation", True) else "none",
        }
    unused = unused_positions(family, checked.get("pad_token_id", int, 1))
    return {"max_positions": stored["max_position_embeddings"] - unused}


def shape_settings(
    path: Path, gelu_is_tanh: bool = False, epsilon: float = BERT_EPSILON
) -> dict[str, Any]:
    """TensorFlow's BERT means the tanh form when it says `gelu`. `epsilon` is a default."""
    stored = read_json_object(path)

    def choice(key: str, meanings: dict[str, str], default: str) -> str:
        if (value := str(stored.get(key, default))) not in meanings:
            raise ElocuteError(f"{path}: {key} is {value}; elocute has {', '.join(meanings)}")
        return meanings[value]

    family = choice("model_type", FAMILIES, "bert")
    if family == "distilbert":
        stored |= {usual: stored[own] for usual, own in DISTILBERT_KEYS.items() if own in stored}
    choice("position_embedding_type", {"absolute": ""}, "absolute")
    if stored.get("is_decoder"):
        raise ElocuteError(f"{path}: is_decoder is set, and elocute's BERTs look both ways")
    for key in SIZES:
        if not isinstance(stored.get(key), int):
            raise ElocuteError(f'{path}: "{key}" is missing, or is no whole number; add it')
    activation = choice("hidden_act", _ACTIVATIONS, "gelu")
    settings = {ours: stored[theirs] for theirs, ours in SIZES.items()} | {
        "family": family,
        "feed_forward_width": stored.get("intermediate_size"),
        "types": stored.get("sent_type_vocab_size", stored.get("type_vocab_size", 2)),
        "embedding_width": stored.get("emb_size") if stored.get("emb_mapping_in") else None,
        "activation": "gelu_tanh" if gelu_is_tanh and activation == "gelu" else activation,
        "pooler": "tanh",
        "epsilon": stored.get("epsilon", stored.get("layer_norm_eps", epsilon)),
        "embedding_norm": "n" in str(stored.get("pre_encoder_cmd", "n")),
        "sharing": choice("param_share", _SHARING, "normal"),
        "shared_layers": stored.get("n_layer_per_block", 1),
    }
    settings |= _family_settings(family, stored, path)
    return {f"model.bert.{key}": value for key, value in settings.items()}


def training_settings(path: Path) -> dict[str, Any]:
    stored = read_json_object(path)
    return {
        "model.bert.hidden_dropout": stored.get("hidden_dropout_prob", 0.1),
        "model.bert.attention_dropout": stored.get("attention_probs_dropout_prob", 0.1),
        "model.bert.init_deviation": stored.get("initializer_range", 0.02),
    }
