"""Hugging Face's folders, and its hub."""

import re
from pathlib import Path

from elocute.errors import ElocuteError, gist, import_extra
from elocute.importers.source import Tensors
from elocute.importers.torch_files import named_tensors, read_torch_file

_SMALL_FILES = ["config.json", "*_config.json", "vocab.txt", "tokenizer.json", "*.index.json"]
_WEIGHTS = ("model*.safetensors", "pytorch_model*.bin")


def download(name: str) -> Path:
    is_hub_name = re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", name)
    if not is_hub_name or ("/" in name and Path(name).parent.is_dir()):
        raise ElocuteError(f"{name}: there is no such file or folder")
    hub = import_extra("huggingface_hub", "hub", f"{name} is no local path, and the hub")
    try:
        for pattern in _WEIGHTS:
            folder = Path(hub.snapshot_download(name, allow_patterns=[*_SMALL_FILES, pattern]))
            if any(folder.glob(pattern)):
                break
    except Exception as error:  # the hub's client has many kinds
        raise ElocuteError(
            f"{name} is no file or folder, and the hub does not give it ({gist(error)})"
        ) from None
    return folder


def weight_files(folder: Path) -> list[Path]:
    return next(filter(None, (sorted(folder.glob(pattern)) for pattern in _WEIGHTS)), [])


def read_tensors(folder: Path) -> Tensors:
    tensors: Tensors = {}
    for file in weight_files(folder):
        tensors |= named_tensors(read_torch_file(file), file)
    return tensors
