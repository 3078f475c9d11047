"""A Parakeet model in Hugging Face's folder."""

from typing import Any

from elocute.data.tokenizers.piece_lists import from_hugging_face
from elocute.data.tokenizers.word_pieces import WordPieces
from elocute.importers.base import Importer, ModelPath
from elocute.importers.folders import feature_settings
from elocute.importers.settings import Settings
from elocute.importers.source import Source, Tensors
from elocute.io.json_files import read_json_object
from elocute.runtime.errors import ElocuteError, gist
from elocute.speech.models.parakeet.nemo_importer import archives_in
from elocute.speech.models.parakeet.tensors import PARAKEET, source_of

HEADS = {"parakeet_ctc": "ctc", "parakeet_rnnt": "transducer", "parakeet_tdt": "tdt"}
# Our keys of the encoder, and theirs with their defaults.
ENCODER_KEYS = {
    "subsampling_channels": ("subsampling_conv_channels", 256),
    "blocks": ("num_hidden_layers", 24),
    "width": ("hidden_size", 1024),
    "heads": ("num_attention_heads", 8),
    "kernel_size": ("conv_kernel_size", 9),
    "biases": ("attention_bias", True),
    "scale_input": ("scale_input", True),
}
_USUAL = {
    "hidden_act": "silu",
    "subsampler_hidden_act": "relu",
    "subsampling_factor": 8,
    "subsampling_conv_kernel_size": 3,
    "subsampling_conv_stride": 2,
}


class ParakeetImporter(Importer):
    family = PARAKEET
    heads = HEADS  # by model type

    def recognizes(self, model: ModelPath) -> bool:
        """Where the hub has both forms, the `.nemo` is better: it has the loss's settings too."""
        has_both = model.repository is not None and len(archives_in(model)) == 1
        return model.model_type in self.heads and not has_both

    def usual_outputs(self, head: str) -> int:
        """What transformers takes `vocab_size` for, if the config has none. Blank is the last."""
        return 1025 if head == "ctc" else 8193

    def settings(self, model: ModelPath, config: Settings) -> dict[str, Any]:
        """Of the features and the encoder."""
        encoder = config.section("encoder_config")
        return _features(model, encoder) | _encoder(encoder)

    def read(self, model: ModelPath) -> Source:
        config = Settings(model.config, model.name)
        head = self.heads[str(model.model_type)]
        settings = self.settings(model, config) | {"model.head.kind": head}
        defaults = {}
        usual = self.usual_outputs(head)
        size = config.get("vocab_size", int, usual)
        blank = config.get("pad_token_id" if head == "ctc" else "blank_token_id", int, usual - 1)
        if head != "ctc":
            width = config.get("decoder_hidden_size", int, 640)
            settings |= {
                "model.head.predictor.width": width,
                "model.head.predictor.layers": config.get("num_decoder_layers", int, 2),
                "model.head.joiner.width": width,
                "model.head.joiner.activation": config.expect("hidden_act", "relu", "tanh"),
            }
            limit = config.get("max_symbols_per_step", int, 10)
            defaults["model.head.max_symbols_per_frame"] = limit
        if head == "tdt":
            settings["model.head.durations"] = config.get("durations", list, [0, 1, 2, 3, 4])
        tensors = model.read_tensors()
        tokenizer = _tokenizer(model, tensors, size, blank)
        return source_of(
            model.name, self.family, "hugging_face", tensors, tokenizer, blank, settings, defaults
        )


def _features(model: ModelPath, encoder: Settings) -> dict[str, Any]:
    config = Settings(feature_settings(model.path), model.name)
    rate = max(config.get("sampling_rate", int, 16_000), 1)
    if_null = 0 if "preemphasis" in config else 0.97
    return {
        "features.sample_rate": rate,
        "features.mel_bins": config.expect("feature_size", encoder.get("num_mel_bins", int, 80)),
        "features.window_ms": 1000 * config.get("win_length", int, 400) / rate,
        "features.hop_ms": 1000 * config.get("hop_length", int, 160) / rate,
        "features.fft_size": config.get("n_fft", int, 512),
        "features.preemphasis": config.get("preemphasis", float, if_null),
    }


def _encoder(config: Settings) -> dict[str, Any]:
    config.expect_all(_USUAL)
    sizes = {
        x: config.get(key, type(default), default) for x, (key, default) in ENCODER_KEYS.items()
    }
    config.expect("convolution_bias", sizes["biases"], absent=True)
    sizes["expansion"] = config.get("intermediate_size", int, 4096) / max(sizes["width"], 1)
    return {f"model.encoder.{key}": value for key, value in sizes.items()}


def _tokenizer(model: ModelPath, tensors: Tensors, size: int, blank: int) -> WordPieces:
    if not 0 <= blank < size <= max(len(tensor) for tensor in tensors.values() if tensor.dim()):
        raise ElocuteError(
            f"{model.name}: its config's {size:,} tokens, with blank at {blank}, do not fit it"
        )
    path = model.path / "tokenizer.json"
    if not path.exists():
        raise ElocuteError(f"{model.name} has no tokenizer.json; save its processor there too")
    try:
        return from_hugging_face(read_json_object(path), [x for x in range(size) if x != blank])
    except (AttributeError, LookupError, RuntimeError, TypeError, ValueError) as error:
        raise ElocuteError(f"{path} is not this model's ({gist(error)}); copy it again") from None
