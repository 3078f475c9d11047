"""Weights of the right shape can still mean something else in another model. These refuse that."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import nn

from elocute.data.tokenizers import saved_tokenizer
from elocute.engine.run_folder import RunFolder
from elocute.errors import ElocuteError
from elocute.models.transducer import Transducer

_INDEXED_BY_TOKEN = r"predictor\.embedding|joiner\.output|ctc|cheap_joiner"


def is_indexed_by_token(name: str) -> bool:
    return bool(re.match(_INDEXED_BY_TOKEN, name))


def _meaning(model: Any, part: str) -> tuple[Any, bytes]:
    """What a part's weights mean: its settings, and what it is fed."""
    config = model.config
    if part in ("encoder", "frontend"):
        return config.model.encoder, config.features.model_dump_json().encode()
    words = getattr(model, "tokenizer", None) or getattr(model, "vocabulary", None)
    labels = ascii(getattr(model, "labels", "")) if part == "classifier" else ""
    return getattr(config.model, part, None), (words.to_bytes() if words else b"") + labels.encode()


def check_shared(models: Mapping[str, nn.Module], paths: list[str]) -> None:
    """Each task's model is rebuilt from its own config for inference, so those must agree."""
    for path in paths:
        part = path.partition(".")[0]
        if len({_meaning(model, part) for model in models.values()}) > 1:
            raise ElocuteError(
                f"multitask.share: tasks that share {path} need the same settings for it and the "
                f"same {'features' if part in ('encoder', 'frontend') else 'tokenizer'}"
            )


def check_vocabulary(model: nn.Module, source: Path, loaded: list[str]) -> None:
    """`loaded` names the tensors that came from `source`, a run or a path inside one."""
    run = next((x for x in (source, *source.parents[:3]) if RunFolder(x).exists()), None)
    folders = {file.parent for file in run.rglob("tokenizer.*")} if run else set()
    theirs = {saved_tokenizer(folder).to_bytes() for folder in folders}
    for prefix, own in model.named_modules():
        if isinstance(own, Transducer) and theirs and own.tokenizer.to_bytes() not in theirs:
            pattern = re.escape(f"{prefix}." if prefix else "") + f"({_INDEXED_BY_TOKEN})"
            if any(re.match(pattern, name) for name in loaded):
                raise ElocuteError(
                    f"{run} has another vocabulary, so its token ids mean other things here. Set "
                    f"tokenizer.path to its tokenizer, or give its rules ignore: ['{pattern}']"
                )
