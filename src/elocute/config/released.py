"""The keys of earlier releases, which stay accepted, and what each is called today."""

import functools
import re
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from elocute.config.keys import task_prefix
from elocute.config.trees import flatten, overlap

# An old name, and today's. The keys under a section go with it. The first match counts.
ALIASES: dict[str, tuple[str, ...]] = {
    "augment.time_share": ("augment.time_fraction",),
    "classify.embedding_width": ("model.embedding_width",),
    "classify.model": ("model.kind",),
    "data.valid_share": ("data.valid_fraction",),
    "decode.max_symbols_per_frame": ("model.head.max_symbols_per_frame",),
    "decode.piece_seconds": ("decode.segment_seconds",),
    "loss.cheap_weight": ("model.head.loss.simple_weight",),
    "loss.ctc_weight": ("model.aux_heads.ctc.weight",),
    "loss": ("model.head.loss",),
    "model.encoder.lstm": ("model.encoder",),
    "model.encoder.tfasr": ("model.encoder",),
    "model.joiner": ("model.head.joiner",),
    "model.lstm_init": ("model.encoder.init", "model.head.predictor.init"),
    "model.predictor": ("model.head.predictor",),
    "optim.warmup_share": ("optim.warmup_fraction",),
    "parallel.shard": ("parallel.fsdp",),
    "pretrain.mask_share": ("pretrain.mask_fraction",),
    "train.class_weights": ("classify.class_weights",),
    "train.micro_batches": ("train.gradient_accumulation_steps",),
    "train.recompute": ("train.activation_checkpointing",),
}
LINGVO_ALIASES: dict[str, tuple[str, ...]] = {
    "train.enqueue_max_steps": ("train.job_steps",),
    "train.save_interval_seconds": ("checkpoint.every_seconds",),
    "train.save_keep_checkpoint_every_n_hours": ("checkpoint.keep_every_hours",),
    "train.save_max_to_keep": ("checkpoint.keep_last",),
    "train.start_up_delay_steps": ("parallel.start_up_delay_steps",),
    "train.tpu_device_order_mode": ("parallel.tpu_device_order_mode",),
    "train.tpu_steps_per_loop": ("parallel.tpu_steps_per_loop",),
}
# Keys whose defaults differ from what was done before they existed. A stored config that lacks one
# is that old, and has this value.
BEFORE_THE_KEY: dict[str, Any] = {
    "data.drop_tags": False,
    "data.in_order": False,
    "data.skip_other_splits": False,
    "data.text_rules": 1,
    "data.valid_max": None,
}
_OFF_UNLESS_POSITIVE = ("train.enqueue_max_steps", "train.save_keep_checkpoint_every_n_hours")


class Release(NamedTuple):
    """Dotted keys and their values."""

    defaults: dict[str, Any]
    recipes: dict[str, dict[str, Any]]


@functools.cache
def first_release() -> Release:
    stored = yaml.safe_load(Path(__file__).with_name("release_0_1.yaml").read_text("utf-8"))
    recipes = {name: flatten(tree) for name, tree in stored["recipes"].items()}
    return Release(flatten(stored["defaults"]), recipes)


def is_released(key: str) -> bool:
    """Such a key is accepted even where it does not apply, as it was when it was released."""
    name = key.removeprefix(task_prefix(key))
    return any(overlap(name, known) for known in first_release().defaults)


def is_released_default(key: str, value: Any) -> bool:
    name = key.removeprefix(task_prefix(key))
    default = first_release().defaults.get(name, {})
    return value == default or (value is None and not default)


def _is_zero(value: Any) -> bool:
    try:
        return float(value) == 0
    except (TypeError, ValueError):
        return False


def _renamed(key: str, value: Any) -> list[tuple[str, Any]]:
    if key == "loss.ctc_weight" and _is_zero(value):
        return [("model.aux_heads.ctc", None)]
    if key in _OFF_UNLESS_POSITIVE and re.fullmatch(r"-.*|0(\.0*)?", str(value)):
        value = None
    for old, names in (ALIASES | LINGVO_ALIASES).items():
        if f"{key}.".startswith(f"{old}."):
            return [(name + key.removeprefix(old), value) for name in names]
    return [(key, value)]


def in_todays_keys(key: str, value: Any) -> list[tuple[str, Any]]:
    """The settings that one setting stands for."""
    prefix = task_prefix(key)
    return [(prefix + name, new) for name, new in _renamed(key.removeprefix(prefix), value)]


def classifier_task(choices: list[tuple[str, Any]]) -> str | None:
    """`task: classify` left it to `classify.model` whether text or audio is classified.

    `choices` are a task's settings of `task` and `model.kind`, in order. Returns today's task, or
    None if they do not make a classifier.
    """
    is_classifier = False
    is_audio = False
    for key, value in choices:
        if key == "model.kind":
            is_audio = value == "audio"
        else:
            is_classifier = value in ("classify", "classify_text", "classify_audio")
            is_audio = value == "classify_audio" or (is_audio and value != "classify_text")
    if not is_classifier:
        return None
    return "classify_audio" if is_audio else "classify_text"
