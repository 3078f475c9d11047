"""A w2v-BERT in Hugging Face's folder: bare, or with a CTC head."""

import math
from typing import Any

from elocute.importers.accounting import needless
from elocute.importers.base import Importer, ModelPath
from elocute.importers.convolutions import in_our_shape
from elocute.importers.folders import feature_settings
from elocute.importers.names import NameMap
from elocute.importers.settings import Settings
from elocute.importers.source import BLOCKS, Source
from elocute.speech.encoder import unfitted_statistics
from elocute.speech.models.w2v_bert.encoder import STACKED, W2vBertConfig
from elocute.speech.models.wav2vec2.vocabulary import ctc_head, read_vocabulary

MODEL_TYPE = "wav2vec2-bert"
PREFIX = "wav2vec2_bert."  # of the encoder's names, in a model that has a head
# Our keys of the encoder, and theirs. The defaults are the same.
ENCODER_KEYS = {
    "blocks": "num_hidden_layers",
    "width": "hidden_size",
    "heads": "num_attention_heads",
    "feed_forward_width": "intermediate_size",
    "kernel_size": "conv_depthwise_kernel_size",
    "left_positions": "left_max_position_embeddings",
    "right_positions": "right_max_position_embeddings",
    "adapter": "add_adapter",
}
_USEFUL_SHARE = 2 / 3  # of its blocks: a linear head reads letters best from the 16th of 24
_USUAL = {
    "position_embeddings_type": "relative_key",
    "hidden_act": ("swish", "silu"),
    "layer_norm_eps": 1e-5,
    "use_intermediate_ffn_before_adapter": False,
}
_USUAL_ADAPTER = {
    "num_adapter_layers": 1,
    "adapter_kernel_size": 3,
    "adapter_stride": 2,
    "adapter_act": "relu",
}
# What hides a frame in pretraining, other tasks' heads, and a CTC head that has no vocabulary.
_NEEDLESS = (
    r"^(wav2vec2_bert\.)?masked_spec_embed$|"
    r"^(layer_weights|projector|classifier|tdnn|feature_extractor|objective|lm_head)\b"
)


def _feed_forward(ours: str, theirs: str) -> dict[str, str]:
    return {
        f"{ours}.0": f"{theirs}_layer_norm",
        f"{ours}.1": f"{theirs}.intermediate_dense",
        f"{ours}.3": f"{theirs}.output_dense",
    }


_ATTENTION = {
    "attention.query": "self_attn.linear_q",
    "attention.key": "self_attn.linear_k",
    "attention.value": "self_attn.linear_v",
    "attention.output": "self_attn.linear_out",
}
_BLOCK = {
    **_feed_forward("first_feed_forward", "ffn1"),
    **_feed_forward("second_feed_forward", "ffn2"),
    **_ATTENTION,
    "attention_norm": "self_attn_layer_norm",
    "attention.distances": "self_attn.distance_embedding",
    "convolution.norm": "conv_module.layer_norm",
    "convolution.gated": "conv_module.pointwise_conv1",
    "convolution.depthwise": "conv_module.depthwise_conv",
    "convolution.depthwise_norm": "conv_module.depthwise_layer_norm",
    "convolution.output": "conv_module.pointwise_conv2",
    "norm": "final_layer_norm",
}
_ADAPTER = {
    **_feed_forward("feed_forward", "ffn"),
    **_ATTENTION,
    "residual.norm": "residual_layer_norm",
    "residual.convolution": "residual_conv",
    "attention_input.norm": "self_attn_layer_norm",
    "attention_input.convolution": "self_attn_conv",
}
NAMES = NameMap(
    {
        "encoder.input_norm": "feature_projection.layer_norm",
        "encoder.projection": "feature_projection.projection",
        **{f"encoder.blocks.*.{x}": f"encoder.layers.*.{y}" for x, y in _BLOCK.items()},
        **{f"encoder.adapter.{x}": f"adapter.layers.0.{y}" for x, y in _ADAPTER.items()},
    }
)


class W2vBertImporter(Importer):
    def recognizes(self, model: ModelPath) -> bool:
        return model.model_type == MODEL_TYPE

    def read(self, model: ModelPath) -> Source:
        settings = _settings(model)
        vocabulary = read_vocabulary(model)
        tensors = model.read_tensors()
        stored = {name.removeprefix(PREFIX): name for name in tensors}
        origins = {ours: stored[name] for ours, name in NAMES.imported(stored).items()}
        weights = {ours: in_our_shape(ours, tensors[name]) for ours, name in origins.items()}
        weights |= unfitted_statistics(settings["features.mel_bins"])
        head = ctc_head(model, vocabulary, tensors)
        origins |= head.origins
        is_bare = not (head.weights or settings["model.encoder.adapter"])
        return Source(
            model.name,
            is_speech=True,
            settings=settings,
            weights=weights | head.weights,
            files=head.files,
            origins=origins,
            skipped=needless(model.name, tensors, origins.values(), _NEEDLESS),
            recipe="finetune" if head.weights else None,
            essential=r"encoder\.",
            useful_blocks=math.ceil(_USEFUL_SHARE * settings[BLOCKS]) if is_bare else None,
        )


def _settings(model: ModelPath) -> dict[str, Any]:
    config = Settings(model.config, model.name)
    config.expect_all(_USUAL)
    defaults = {key: W2vBertConfig.model_fields[key].default for key in ENCODER_KEYS}
    sizes = {key: config.get(ENCODER_KEYS[key], type(x), x) for key, x in defaults.items()}
    if sizes["adapter"]:
        config.expect_all(_USUAL_ADAPTER | {"output_hidden_size": (sizes["width"], None)})
    features = Settings(feature_settings(model.path), model.name)
    features.expect("stride", STACKED)
    bins = config.get("feature_projection_input_dim", int, 160) // STACKED
    return {
        "features.kind": "seamless",
        "features.sample_rate": features.expect("sampling_rate", 16_000),
        "features.mel_bins": features.expect("num_mel_bins", bins),
        "model.encoder.kind": "w2v-bert",
        "model.encoder.normalize": "none",
        "model.head.kind": "ctc",
        **{f"model.encoder.{key}": value for key, value in sizes.items()},
    }
