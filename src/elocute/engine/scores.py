"""Scores as people read them."""

import re
from typing import Any


def is_rate(key: str) -> bool:
    return re.split("[_/]", key)[-1] in ("wer", "cer", "accuracy")


def format_scores(metrics: dict[str, Any]) -> str:
    """`WER 4.2%, loss 1.32`."""
    parts = []
    for key, value in metrics.items():
        task, _, name = key.removeprefix("valid_").rpartition("/")
        name = name.upper() if name in ("wer", "cer", "f1") else name
        text = f"{name} {value:.1%}" if is_rate(key) else f"{name} {value:.3g}"
        parts.append(f"{task} {text}".strip())
    return ", ".join(parts)
