"""Settings that are valid, but that another setting leaves without effect."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from elocute.config.changes import settings
from elocute.config.loading import schema_keys
from elocute.config.schema import Config
from elocute.config.task import TaskConfig


def _among(*values: Any) -> Callable[[Any], bool]:
    return lambda value: value in values


_UNSET = _among(None)
# A pattern of keys -> the setting that they depend on, and whether its value gives them effect.
_NEEDS: dict[str, tuple[str, Callable[[Any], bool]]] = {
    r"data\.batch_seconds": ("data.batch_size", _UNSET),
    r"data\.valid_share": ("data.valid", lambda paths: not paths),
    r"data\.cache": ("features.trainable", _among(False)),
    r"features\.(window_ms|hop_ms|fft_size|preemphasis)": (
        "features.kind",
        _among("mlperf", "tfasr"),
    ),
    r"features\.dither": ("features.kind", _among("mlperf")),
    r"features\.(normalize_peak|spectrum)": ("features.kind", _among("tfasr")),
    r"features\.trainable": ("features.kind", _among("wav2vec2")),
    r"features\.(on_cpu|mel_bins)": ("features.kind", lambda kind: kind != "wav2vec2"),
    r"augment\.speeds": ("augment.stretch", _UNSET),
    r"augment\.noise_.*": ("augment.noise", bool),
    r"augment\.reverb_.*": ("augment.reverb", bool),
    r"tokenizer\.(kind|vocab_size|alphabet)": ("tokenizer.path", _UNSET),
    r"tokenizer\.(vocab_size|kind)": ("tokenizer.alphabet", _UNSET),
    r"tokenizer\.vocab_size": ("tokenizer.kind", lambda kind: kind != "characters"),
    r"pretrain\.phrases": ("pretrain.masking", _among("word", "span")),
    r"data\.buckets": ("data.shuffle", bool),
    r"parallel\.tpu.*": ("parallel.strategy", _among("tpu")),
    r"parallel\.start_up_delay_steps": ("parallel.strategy", _among("parameter_server")),
    r"tokenizer\.inherit|train\.continue_init": ("model.init", bool),
    r"model\.\w+\.\w*dropout": ("model.dropout", bool),
    r"model\.encoder\.lstm\..*": ("model.encoder.kind", _among("lstm")),
    r"model\.encoder\.tfasr\..*": ("model.encoder.kind", _among("tfasr")),
    r"model\.encoder\.(subsampling_channels|blocks|heads|expansion|kernel_size)": (
        "model.encoder.kind",
        _among("conformer", "tfasr"),
    ),
    r"model\.encoder\.chunk_frames": ("model.encoder.kind", _among("conformer")),
    r"model\.encoder\.left_frames": ("model.encoder.chunk_frames", bool),
    r"model\.predictor\.context": ("model.predictor.kind", _among("stateless")),
    r"model\.predictor\.layers": ("model.predictor.kind", lambda kind: kind != "stateless"),
    r"model\.predictor\.(embedding_width|cell|layer_norm|projection_width)": (
        "model.predictor.kind",
        _among("tfasr"),
    ),
    r"decode\.hot_word_bonus": ("decode.hot_words", bool),
    r"optim\.(hold_epochs|epoch_decay)": ("optim.schedule", _among("exponential")),
    r"optim\.warmup_share": ("optim.warmup_epochs", _UNSET),
    r"train\.eval_epochs": ("train.eval_every", _UNSET),
    r"loss\.(band|cheap_weight)": ("loss.mode", lambda mode: mode == "pruned"),
    r"optim\.warmup_(share|epochs)": ("optim.warmup_steps", _UNSET),
    r"optim\.min_lr": ("optim.schedule", lambda schedule: schedule != "constant"),
    r"train\.epochs": ("train.max_steps", _UNSET),
    r"train\.ema_(decay_moving_vars|ramp)": ("train.ema_decay", lambda decay: decay > 0),
    r"train\.early_stop\..*": ("train.early_stop.window", bool),
    r"checkpoint\.best_from_epoch": ("checkpoint.keep_best", bool),
    r"multitask\.alpha|final_weight": (
        "multitask.schedule",
        lambda s: s in ("exponential", "sigmoid"),
    ),
    r"weight": ("multitask.schedule", lambda s: s not in ("round_robin", "sequential")),
    r"steps": ("multitask.schedule", lambda schedule: schedule == "sequential"),
}


_LISTENS = ("asr", "audio")
_READS = ("pretrain", "bert", "words")
# A pattern of keys -> the kinds of task that use them.
_USED_BY = {
    r"(loss|decode)\..*|model\.(predictor|joiner)\..*|tokenizer\.(kind|alphabet)": ("asr",),
    r"(features|augment)\..*|model\.(encoder|lstm_init)\..*": _LISTENS,
    r"data\.(weights|root|allow_commands|open_first|cache|buckets|\w+_seconds)": _LISTENS,
    r"data\.(lowercase|strip_punctuation)|tokenizer\.inherit": ("asr",),
    r"tokenizer\..*": ("asr", *_READS),
    r"data\.max_length|tokenizer\.lowercase": _READS,
    r"model\.bert\..*": ("pretrain", "bert"),
    r"pretrain\..*": ("pretrain",),
    r"classify\..*|train\.class_weights": ("words", "bert", "audio"),
    r"classify\.embedding_width": ("words",),
    r"classify\.text_column": ("words", "bert"),
}


def idle_settings(config: Config, keys: Iterable[str]) -> Iterator[str]:
    """Says why, for each of `keys` that is off its default and yet changes nothing."""
    values = settings(config)
    fields = schema_keys()
    for key in keys:
        task = match[0] if (match := re.match(r"tasks\.[^.]+\.", key)) else ""
        name = key.removeprefix(task)
        field = fields.get(f"tasks.*.{name}" if task else name)
        if field is None or values.get(key, field.default) == field.default:
            continue
        own = [values.get(f"tasks.{other}.{key}", values[key]) for other in config.tasks]
        if own and values[key] not in own:
            yield f"{key} has no effect, since every task sets its own"
        everyone: list[TaskConfig] = [*config.tasks.values()]
        users = [config.tasks[task.split(".")[1]]] if task else everyone or [config]
        kinds = {user.kind for user in users}
        kinds |= {"bert" for user in users if user.kind == "words" and user.model.init}
        if any(re.fullmatch(keys, name) and not kinds & {*by} for keys, by in _USED_BY.items()):
            yield f"{key} has no effect, since this task's model does not use it"
            continue
        for pattern, (needed, gives_effect) in _NEEDS.items():
            if re.fullmatch(pattern, name):
                value = values.get(task + needed, values.get(needed))
                if not gives_effect(value):
                    yield f"{key} has no effect, since {needed} is {value}"
