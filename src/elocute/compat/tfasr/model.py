"""The sections of TensorFlowASR's YAML that describe features, text and the model."""

import re
import unicodedata
from pathlib import Path

from elocute.compat.foreign_yaml import REQUIRED, Foreign
from elocute.config.draft import Draft
from elocute.io.paths import expand_home
from elocute.io.text import read_lines

_ALPHABET = " abcdefghijklmnopqrstuvwxyz'"
# What the original's own config.yml has, which stands in for a section that is left out.
_STOCK_SPEECH = {
    "sample_rate": 16_000,
    "frame_ms": 25,
    "stride_ms": 10,
    "num_feature_bins": 80,
    "feature_type": "log_mel_spectrogram",
    "preemphasis": 0.97,
    "normalize_signal": True,
    "normalize_feature": True,
    "normalize_per_feature": False,
}
_STOCK_MODEL = {
    "subsampling": {"type": "conv2d", "filters": 144, "kernel_size": 3, "strides": 2},
    "positional_encoding": "sinusoid_concat",
    "dmodel": 144,
    "dropout": 0.1,
    "embed_dim": 320,
    "embed_dropout": 0.1,
    "joint_dim": 320,
}
_SPEECH = {
    "sample_rate": ("features.sample_rate", REQUIRED),
    "frame_ms": ("features.window_ms", REQUIRED),
    "stride_ms": ("features.hop_ms", REQUIRED),
    "num_feature_bins": ("features.mel_bins", REQUIRED),
    "normalize_signal": ("features.normalize_peak", REQUIRED),
}
_SPECTRA = {"log_mel_spectrogram": "log_mel", "spectrogram": "spectrogram", "mfcc": "mfcc"}
_MODEL = {
    "dmodel": ("model.encoder.width", REQUIRED),
    "num_blocks": ("model.encoder.blocks", 16),
    "head_size": ("model.encoder.head_width", 36),
    "num_heads": ("model.encoder.heads", 4),
    "kernel_size": ("model.encoder.kernel_size", 32),
    "depth_multiplier": ("model.encoder.depth_multiplier", 1),
    "fc_factor": ("model.encoder.feed_forward_scale", 0.5),
    "dropout": ("model.encoder.dropout", 0),
    "embed_dim": ("model.head.predictor.embedding_width", 512),
    "embed_dropout": ("model.head.predictor.dropout", 0),
    "num_rnns": ("model.head.predictor.layers", 1),
    "rnn_units": ("model.head.predictor.width", 320),
    "rnn_type": ("model.head.predictor.cell", "lstm"),
    "layer_norm": ("model.head.predictor.layer_norm", True),
    "joint_dim": ("model.head.joiner.width", 1024),
    "joint_activation": ("model.head.joiner.activation", "tanh"),
}
# A key that only each has. A model's `name` is the user's own.
_OTHER_MODELS = {
    "encoder_blocks": "ContextNet",
    "conv_kernels": "DeepSpeech2",
    "first_additional_block_channels": "Jasper",
    "encoder_reductions": "the streaming transducer",
    "reduction_factor": "the streaming transducer",
}
_POSITIONS = {"sinusoid": "interleaved", "sinusoid_concat": "concatenated", "subsampling": "none"}


def refuse_other_models(root: Foreign) -> None:
    model = root.section("model_config", None)
    for key, name in _OTHER_MODELS.items():
        if key in model.values:
            raise model.error(
                key,
                f"is of {name}, and `elocute tfasr` trains only the Conformer; for another model "
                "on the same data, see `elocute recipes`",
            )


def apply_speech(draft: Draft, root: Foreign) -> None:
    speech = root.section("speech_config", _STOCK_SPEECH)
    speech.copy(draft, _SPEECH, also=" ".join(_STOCK_SPEECH))
    scope = "utterance_bins" if speech.get("normalize_per_feature") else "utterance_all"
    for key, value in {
        "features.kind": "tfasr",
        "features.spectrum": speech.choice("feature_type", _SPECTRA),
        "features.preemphasis": speech.number("preemphasis") if speech.get("preemphasis") else 0,
        "model.encoder.normalize": scope if speech.get("normalize_feature") else "none",
    }.items():
        draft.set(key, value, speech.origin(""))


def _read_alphabet(path: Path) -> str:
    lines = (unicodedata.normalize("NFC", line.lower()) for _, line in read_lines(path))
    return "".join(line[0] for line in lines if line and not line.startswith("#"))


def apply_text(draft: Draft, root: Foreign) -> None:
    text = root.section("decoder_config", None)
    text.refuse_others(
        "vocabulary target_vocab_size max_subword_length blank_at_zero beam_width norm_score "
        "lm_config corpus_files".split()
    )
    file = text.get("vocabulary", None)
    alphabet = _read_alphabet(expand_home(str(file))) if file else _ALPHABET
    if not alphabet:
        raise text.error("vocabulary", f"names {file}, which lists no characters")
    draft.set("tokenizer.alphabet", alphabet, text.origin("vocabulary"))
    draft.set("data.lowercase", True, text.origin(""))
    if not text.get("blank_at_zero", True):
        text.without_effect("blank_at_zero", "blank is always 0, which changes no result")


def apply_model(draft: Draft, root: Foreign) -> float:
    """Returns the encoder's width."""
    model = root.section("model_config", _STOCK_MODEL)
    # From v0.4 on the keys have prefixes.
    model.values = {re.sub("^(encoder|prediction)_", "", k): x for k, x in model.values.items()}
    others = "name subsampling positional_encoding mha_type projection_units rnn_implementation"
    model.copy(draft, _MODEL, also=others)
    for key, value in {
        "encoder.kind": "tfasr",
        "encoder.positions": model.choice("positional_encoding", _POSITIONS, "sinusoid"),
        "encoder.relative": model.choice("mha_type", {"relmha": True, "mha": False}, "relmha"),
        "head.predictor.kind": "tfasr",
        "head.predictor.projection_width": model.get("projection_units", 0) or None,
    }.items():
        draft.set(f"model.{key}", value, model.origin(""))

    subsampling = model.section("subsampling")
    is_vgg = subsampling.choice("type", {"conv2d": False, "vgg": True}, "conv2d")
    keys = {
        "kernel_size": ("model.encoder.subsampling_kernel", 3),
        "strides": ("model.encoder.subsampling_stride", 2),
        "filters": (
            ("model.encoder.vgg_channels", [32, 64])
            if is_vgg
            else ("model.encoder.subsampling_channels", REQUIRED)
        ),
    }
    subsampling.copy(draft, keys, also="type")
    return model.number("dmodel", positive=True)
