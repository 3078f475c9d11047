"""A Qwen3-ASR, in its makers' layout or in that of transformers."""

from typing import Any

from elocute.importers.accounting import check_config, needless
from elocute.importers.base import Importer, ModelPath
from elocute.importers.names import NameMap
from elocute.importers.settings import Settings
from elocute.importers.source import Source
from elocute.runtime.errors import ElocuteError
from elocute.speech.encoder import unfitted_statistics
from elocute.speech.heads.llm import importer as llm
from elocute.speech.models.qwen3_asr.encoder import CHUNK_FEATURES
from elocute.speech.models.qwen3_asr.tokenizer import read_tokenizer

MODEL_TYPE = "qwen3_asr"
# Our keys under `model.encoder`, and theirs.
ENCODER_KEYS = {
    "blocks": "encoder_layers",
    "width": "d_model",
    "heads": "encoder_attention_heads",
    "channels": "downsample_hidden_size",
}
_ENCODER = {
    **{f"convolutions.{index}": f"conv2d{index + 1}" for index in range(3)},
    "projection": "conv_out",
    "blocks.*.attention_norm": "layers.*.self_attn_layer_norm",
    "blocks.*.attention.query": "layers.*.self_attn.q_proj",
    "blocks.*.attention.key.weight": "layers.*.self_attn.k_proj.weight",
    "blocks.*.attention.value": "layers.*.self_attn.v_proj",
    "blocks.*.attention.output": "layers.*.self_attn.out_proj",
    "blocks.*.feed_forward_norm": "layers.*.final_layer_norm",
    "blocks.*.expand": "layers.*.fc1",
    "blocks.*.contract": "layers.*.fc2",
    "norm": "ln_post",
}
# The bias of the keys adds the same to all of a query's scores, which the softmax takes out again.
_NEEDLESS = rf"{llm.NEEDLESS}|audio_tower\.layers\.\d+\.self_attn\.k_proj\.bias$"


def _names(encoder: str, projector: str, body: str, output: str) -> NameMap:
    names = {f"encoder.{ours}": f"{encoder}.{theirs}" for ours, theirs in _ENCODER.items()}
    names |= {"projector.hidden": f"{projector}1", "projector.output": f"{projector}2"}
    return NameMap(names | llm.language_model_names(body, output))


NAMES = _names(
    "model.audio_tower", "model.multi_modal_projector.linear_", "model.language_model", "lm_head"
)
_MAKERS_NAMES = _names(
    "thinker.audio_tower", "thinker.audio_tower.proj", "thinker.model", "thinker.lm_head"
)


def _encoder_settings(config: Settings) -> dict[str, Any]:
    config.expect_all({"activation_function": "gelu", "n_window": CHUNK_FEATURES // 2})
    config.expect("scale_embedding", False)
    encoder = {ours: config.get(theirs, int) for ours, theirs in ENCODER_KEYS.items()}
    encoder |= {
        "kind": "qwen3-asr",
        "normalize": "none",
        "expansion": config.get("encoder_ffn_dim", int) // encoder["width"],
        "window_seconds": config.get("n_window_infer", int, 800) // CHUNK_FEATURES,
    }
    return {
        "features.kind": "qwen3-asr",
        "features.sample_rate": 16_000,
        "features.mel_bins": config.get("num_mel_bins", int),
        "model.head.stack": 1,
        "model.head.projector_width": encoder["width"],
        **{f"model.encoder.{key}": value for key, value in encoder.items()},
    }


class Qwen3AsrImporter(Importer):
    def recognizes(self, model: ModelPath) -> bool:
        return model.model_type == MODEL_TYPE

    def read(self, model: ModelPath) -> Source:
        name, whole = model.name, Settings(model.config, model.name)
        is_makers = "thinker_config" in whole
        config = whole.section("thinker_config") if is_makers else whole
        if "classify_num" in config or "TokenClass" in str(model.config.get("architectures")):
            raise ElocuteError(f"{name} is a forced aligner, and cannot transcribe; give Qwen3-ASR")
        for section in ("audio_config", "text_config"):
            check_config(name, config.get(section, dict))
        text = config.section("text_config")
        settings = _encoder_settings(config.section("audio_config"))
        settings |= llm.language_model_settings(text, is_qwen=True)
        is_tied = config.get(
            "tie_word_embeddings", bool, text.get("tie_word_embeddings", bool, True)
        )
        languages = map(str, whole.get("support_languages", list, []))
        tokenizer = read_tokenizer(model, text.get("vocab_size", int), languages)
        tensors = model.read_tensors()
        origins = llm.origins_of(tensors, _MAKERS_NAMES if is_makers else NAMES, is_tied)
        weights = {ours: tensors[theirs] for ours, theirs in origins.items()}
        return Source(
            name,
            is_speech=True,
            settings=settings | llm.tied_setting(origins, is_tied),
            weights=weights | unfitted_statistics(settings["features.mel_bins"]),
            files={tokenizer.file_name: tokenizer.to_bytes()},
            origins=origins,
            skipped=needless(name, tensors, origins.values(), _NEEDLESS),
            recipe="finetune",
            essential=r"(encoder|projector|llm)\.",
            untouched={"decode.segment_seconds": 30},
        )
