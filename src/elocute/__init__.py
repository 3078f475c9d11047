"""Train speech and language models in PyTorch.

The names here load on first use, so that `elocute.loss` and `elocute --help` import nothing else.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from elocute.errors import ElocuteError
    from elocute.jobs.loading import load
    from elocute.jobs.training import train

__version__ = "0.1.0"
__all__ = ["ElocuteError", "load", "train"]

_HOMES = {"ElocuteError": "errors", "load": "jobs.loading", "train": "jobs.training"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'elocute' has no attribute {name!r}")
    return getattr(importlib.import_module(f"elocute.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted([*globals(), *_HOMES])
