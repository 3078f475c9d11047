"""`bert_config.json`, `ernie_config.json` and Hugging Face's `config.json` -> settings."""

from pathlib import Path
from typing import Any

from elocute.errors import ElocuteError
from elocute.files import read_json_object

SIZES = {
    "num_hidden_layers": "layers",
    "hidden_size": "width",
    "num_attention_heads": "heads",
    "max_position_embeddings": "max_positions",
    "vocab_size": "vocab_size",
}
_ACTIVATIONS = {"gelu": "gelu", "relu": "relu"}
_ACTIVATIONS |= dict.fromkeys(("gelu.approximate", "gelu_new", "gelu_pytorch_tanh"), "gelu_tanh")
_SHARING = {
    "normal": "repeat_layers",
    "outer_share": "repeat_layers",
    "inner_share": "repeat_block",
}


def shape_settings(path: Path, gelu_is_tanh: bool = False) -> dict[str, Any]:
    """TensorFlow's BERT means the tanh form when it says `gelu`."""
    stored = read_json_object(path)

    def choice(key: str, meanings: dict[str, str], default: str) -> str:
        if (value := str(stored.get(key, default))) not in meanings:
            raise ElocuteError(f"{path}: {key} is {value}; elocute has {', '.join(meanings)}")
        return meanings[value]

    choice("model_type", {"bert": "", "ernie": ""}, "bert")
    choice("position_embedding_type", {"absolute": ""}, "absolute")
    for key in SIZES:
        if not isinstance(stored.get(key), int):
            raise ElocuteError(f'{path}: "{key}" is missing, or is no whole number; add it')
    activation = choice("hidden_act", _ACTIVATIONS, "gelu")
    settings = {ours: stored[theirs] for theirs, ours in SIZES.items()} | {
        "feed_forward_width": stored.get("intermediate_size"),
        "types": stored.get("sent_type_vocab_size", stored.get("type_vocab_size", 2)),
        "embedding_width": stored.get("emb_size") if stored.get("emb_mapping_in") else None,
        "activation": "gelu_tanh" if gelu_is_tanh and activation == "gelu" else activation,
        "epsilon": stored.get("epsilon", stored.get("layer_norm_eps", 1e-12)),
        "embedding_norm": "n" in str(stored.get("pre_encoder_cmd", "n")),
        "sharing": choice("param_share", _SHARING, "normal"),
        "shared_layers": stored.get("n_layer_per_block", 1),
    }
    return {f"model.bert.{key}": value for key, value in settings.items()}


def training_settings(path: Path) -> dict[str, Any]:
    stored = read_json_object(path)
    return {
        "model.bert.hidden_dropout": stored.get("hidden_dropout_prob", 0.1),
        "model.bert.attention_dropout": stored.get("attention_probs_dropout_prob", 0.1),
        "model.bert.init_deviation": stored.get("initializer_range", 0.02),
    }
