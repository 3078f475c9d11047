"""What a task is built from."""

from dataclasses import dataclass
from pathlib import Path

import torch

from elocute.config.task import TaskConfig
from elocute.parallel.share import WHOLE, Share
from elocute.weights.source import Source


@dataclass(frozen=True)
class Setting:
    config: TaskConfig
    seed: int
    folder: Path  # for its own files, such as its tokenizer
    device: torch.device
    is_new: bool  # if so, it writes those files and sets its first weights
    source: Source | None = None  # what `model.init` names, for a new run
    share: Share = WHOLE
    class_weights: dict[str, float] | str | None = None
