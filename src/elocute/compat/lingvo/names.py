"""Lingvo's names for our keys, which work in YAML and on the command line too."""

import re
from typing import Any

OUR_KEYS = {
    "train.enqueue_max_steps": "train.job_steps",
    "train.save_interval_seconds": "checkpoint.every_seconds",
    "train.save_keep_checkpoint_every_n_hours": "checkpoint.keep_every_hours",
    "train.save_max_to_keep": "checkpoint.keep_last",
    "train.start_up_delay_steps": "parallel.start_up_delay_steps",
    "train.tpu_device_order_mode": "parallel.tpu_device_order_mode",
    "train.tpu_steps_per_loop": "parallel.tpu_steps_per_loop",
}
_OFF_UNLESS_POSITIVE = ("train.enqueue_max_steps", "train.save_keep_checkpoint_every_n_hours")


def as_our_setting(key: str, value: Any) -> tuple[str, Any]:
    if key in _OFF_UNLESS_POSITIVE and re.fullmatch(r"-.*|0(\.0*)?", str(value)):
        value = None
    return OUR_KEYS.get(key, key), value
