"""The MLPerf RNN-T reference's model YAML."""

import math
from pathlib import Path

from elocute.compat.foreign_yaml import REQUIRED, Foreign
from elocute.config.draft import Draft

_MOST_TIME_MASKS = 200
_MODEL = {
    "enc_n_hid": ("model.encoder.width", REQUIRED),
    "enc_stack_time_factor": ("model.encoder.time_stack", REQUIRED),
    "enc_dropout": ("model.encoder.dropout", REQUIRED),
    "pred_n_hid": ("model.head.predictor.width", REQUIRED),
    "pred_rnn_layers": ("model.head.predictor.layers", REQUIRED),
    "pred_dropout": ("model.head.predictor.dropout", REQUIRED),
    "joint_n_hid": ("model.head.joiner.width", REQUIRED),
    "joint_dropout": ("model.head.joiner.dropout", REQUIRED),
}
_LSTM_INIT = {
    "forget_gate_bias": ("forget_bias", REQUIRED),
    "hidden_hidden_bias_scale": ("hidden_bias_scale", 0.0),
    "weights_init_scale": ("scale", 1.0),
}
_LR_FACTORS = {
    "enc_lr_factor": "encoder",
    "pred_lr_factor": "predictor",
    "joint_lr_factor": "joiner",
}
_FILTERBANK = {
    "sample_rate": ("features.sample_rate", 8000),
    "n_fft": ("features.fft_size", None),
    "n_filt": ("features.mel_bins", 64),
    "dither": ("features.dither", 1e-5),
}
# The reference accepts any value for these, and always acts as if it were this one.
_FIXED = {"normalize": "per_feature", "window": "hann", "preemph": 0.97, "lowfreq": 0}
_FIXED |= {"highfreq": None, "log": True}
_SPLICING = {
    "frame_stacking": ("model.encoder.splice", 1),
    "frame_subsampling": ("model.encoder.splice_stride", 1),
}
_MASKS = {
    "freq_masks": ("augment.frequency_masks", 0),
    "min_freq": ("augment.min_frequency_width", 0),
    "max_freq": ("augment.frequency_width", 10),
    "min_time": ("augment.min_time_width", 0),
}
_AS_UPSTREAM = "the reference ignores it too"


def set_lstm_init(draft: Draft, name: str, value: float, origin: str) -> None:
    """One setting of the reference's serves both the encoder and the predictor."""
    for part in ("model.encoder", "model.head.predictor"):
        draft.set(f"{part}.init.{name}", value, origin)


def _tokenizer(draft: Draft, tokenizer: Foreign) -> None:
    tokenizer.refuse_others(["sentpiece_model", "labels"])
    if model := tokenizer.get("sentpiece_model", None):
        draft.set("tokenizer.path", model, tokenizer.origin("sentpiece_model"))
        return
    labels = tokenizer.get("labels")
    if not isinstance(labels, list | str) or any(len(str(label)) != 1 for label in labels):
        raise tokenizer.error("labels", "should list single characters")
    draft.set("tokenizer.alphabet", "".join(map(str, labels)), tokenizer.origin("labels"))


def _features(draft: Draft, train: Foreign, valid: Foreign) -> None:
    bank = train.section("filterbank_features")
    bank.copy(draft, _FILTERBANK, also=f"window_size window_stride {' '.join(_FIXED)}")
    for theirs, ours, default in (("window_size", "window", 0.02), ("window_stride", "hop", 0.01)):
        draft.set(f"features.{ours}_ms", 1000 * bank.number(theirs, default), bank.origin(theirs))
    for key, value in _FIXED.items():
        if bank.get(key, value) != value:
            bank.without_effect(key, _AS_UPSTREAM)
    train.section("frame_splicing", None).copy(draft, _SPLICING)
    for key in ("filterbank_features", "frame_splicing"):
        if valid.get(key, None) != train.get(key, None):
            valid.without_effect(key, "a model has one front end, which is input_train's")
    audio = train.section("audio_dataset")
    if audio.get("sample_rate", 16_000) != bank.get("sample_rate", 8000):
        raise audio.error("sample_rate", "differs from filterbank_features'; make them equal")


def _audio(draft: Draft, audio: Foreign) -> None:
    others = "sample_rate normalize_transcripts speed_perturbation max_duration"
    audio.copy(draft, {"trim_silence": ("features.trim_silence", False)}, also=others)
    limit = audio.get("max_duration", None)
    max_seconds = 1e9 if limit in (None, math.inf) else limit
    draft.set("data.max_seconds", max_seconds, audio.origin("max_duration"))
    speed = audio.section("speed_perturbation", None)
    speed.refuse_others(["min_rate", "max_rate", "p"])
    stretch = [speed.get("min_rate", 0.85), speed.get("max_rate", 1.15)] if speed.values else None
    draft.set("augment.stretch", stretch, speed.origin(""))
    if speed.get("p", 1) != 1:
        speed.without_effect("p", _AS_UPSTREAM)


def _masks(draft: Draft, masks: Foreign) -> None:
    masks.copy(draft, _MASKS, also="time_masks max_time noise_magnitude")
    count = masks.number("time_masks", 0)
    longest = masks.number("max_time", 10)
    settings = {
        "time_masks": _MOST_TIME_MASKS if 0 < count < 1 else count,
        "time_masks_per_frame": count if 0 < count < 1 else None,
        "time_fraction": longest if 0 < longest < 1 else 1.0,
        "time_width": None if 0 < longest < 1 else longest,
    }
    draft.set("augment", settings, masks.origin(""))
    if masks.get("noise_magnitude", 0):
        masks.without_effect("noise_magnitude", "masks are filled with zeros")


def apply_model_yaml(draft: Draft, path: Path) -> None:
    """On top of the recipe rnnt-mlperf."""
    root = Foreign.read(path)
    root.refuse_others(["tokenizer", "input_val", "input_train", "rnnt"])
    train = root.section("input_train")
    model = root.section("rnnt")
    parts = "audio_dataset filterbank_features frame_splicing spec_augment cutout_augment"
    train.refuse_others(parts.split())
    if train.get("cutout_augment", None):
        train.without_effect("cutout_augment", _AS_UPSTREAM)
    _tokenizer(draft, root.section("tokenizer"))
    _features(draft, train, root.section("input_val"))
    _audio(draft, train.section("audio_dataset"))
    _masks(draft, train.section("spec_augment", None))

    layers = ["enc_pre_rnn_layers", "enc_post_rnn_layers"]
    model.copy(draft, _MODEL, also=" ".join(["in_feats", *layers, *_LR_FACTORS, *_LSTM_INIT]))
    for theirs, (ours, default) in _LSTM_INIT.items():
        set_lstm_init(draft, ours, model.get(theirs, default), model.origin(theirs))
    draft.set("model.encoder.layers", list(map(model.get, layers)), model.origin(layers[0]))
    factors = [[part, model.get(key)] for key, part in _LR_FACTORS.items() if key in model.values]
    draft.set("optim.lr_factors", factors, model.origin(""))
    bins = train.section("filterbank_features").number("n_filt", 64)
    spliced = bins * train.section("frame_splicing", None).number("frame_stacking", 1)
    if model.get("in_feats") != spliced:
        raise model.error("in_feats", f"should be n_filt x frame_stacking, which is {spliced}")
    draft.files.append(str(path.resolve()))
