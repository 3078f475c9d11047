"""Weights of the right shape can still mean something else in another model. These refuse that."""

import re
from collections.abc import Mapping
from pathlib import Path

from torch import nn

from elocute.data.tokenizers import saved_tokenizer
from elocute.errors import ElocuteError
from elocute.tasks.asr.recognizer import Recognizer

_INDEXED_BY_TOKEN = r"predictor\.embedding|joiner\.output|ctc|cheap_joiner"


def is_indexed_by_token(name: str) -> bool:
    return bool(re.match(_INDEXED_BY_TOKEN, name))


def check_shared(models: Mapping[str, Recognizer], paths: list[str]) -> None:
    """Each task's model is rebuilt from its own config for inference, so those must agree."""
    for path in paths:
        part = path.partition(".")[0]
        needs = "features" if part == "encoder" else "tokenizer"
        found = {
            (
                getattr(model.config.model, part, None),
                model.config.features if part == "encoder" else model.tokenizer.to_bytes(),
            )
            for model in models.values()
        }
        if len(found) > 1:
            raise ElocuteError(
                f"multitask.share: tasks that share {path} need the same settings for it and the "
                f"same {needs}"
            )


def check_vocabulary(model: nn.Module, source: Path, loaded: list[str]) -> None:
    """`loaded` names the tensors that came from `source`, a run or a path inside one."""
    run = next(
        (path for path in (source, *source.parents[:3]) if (path / "run.json").exists()), None
    )
    folders = {file.parent for file in run.rglob("tokenizer.*")} if run else set()
    theirs = {saved_tokenizer(folder).to_bytes() for folder in folders}
    for prefix, own in model.named_modules():
        if isinstance(own, Recognizer) and theirs and own.tokenizer.to_bytes() not in theirs:
            pattern = re.escape(f"{prefix}." if prefix else "") + f"({_INDEXED_BY_TOKEN})"
            if any(re.match(pattern, name) for name in loaded):
                raise ElocuteError(
                    f"{run} has another vocabulary, so its token ids mean other things here. Set "
                    f"tokenizer.path to its tokenizer, or give its rules ignore: ['{pattern}']"
                )
