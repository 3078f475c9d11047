"""Hugging Face's folders, and its hub. A name may end in `@revision`."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from elocute.errors import ElocuteError, gist, import_extra
from elocute.files import read_json_object
from elocute.importers.source import Tensors
from elocute.importers.torch_files import named_tensors, read_torch_file

_SMALL_FILES = [
    *("config.json", "*_config.json", "*.index.json"),
    *("tokenizer.json", "vocab.txt", "vocab.json", "merges.txt", "added_tokens.json"),
]
# Not `model*`, which would take in a second copy such as model.fp32-00001-of-00002.safetensors.
_WEIGHTS = ("model.safetensors", "model-*.safetensors", "pytorch_model.bin", "pytorch_model-*.bin")
_NAME = re.compile(r"(\w[\w.-]*(?:/\w[\w.-]*)?)(?:@([\w./-]+))?")


@contextlib.contextmanager
def _client(name: str) -> Iterator[tuple[Any, dict[str, str | None]]]:
    """The hub's client, which shows its own progress, and the arguments that name the model."""
    match = _NAME.fullmatch(name)
    if not match or ("/" in match[1] and Path(match[1]).parent.is_dir()):
        raise ElocuteError(f"{name}: there is no such file or folder")
    hub = import_extra("huggingface_hub", "hub", f"{name} is no local path, and the hub")
    try:
        yield hub, {"repo_id": match[1], "revision": match[2]}
    except Exception as error:  # the client has many kinds
        raise ElocuteError(
            f"{name} is no file or folder, and the hub does not give it ({gist(error)})"
        ) from None


def download(name: str) -> Path:
    """The folder that it is in, which is named after its commit."""
    with _client(name) as (hub, model):
        from huggingface_hub.errors import EntryNotFoundError

        # A mirror may list another commit than the one whose files it serves.
        with contextlib.suppress(EntryNotFoundError):
            model["revision"] = Path(
                hub.hf_hub_download(**model, filename="config.json")
            ).parent.name
        for pattern in (*_WEIGHTS, "*.nemo"):
            folder = Path(hub.snapshot_download(**model, allow_patterns=[*_SMALL_FILES, pattern]))
            if any(folder.glob(pattern)):
                break
    return folder


def download_file(name: str, file: str) -> Path:
    with _client(name) as (hub, model):
        return Path(hub.hf_hub_download(**model, filename=file))


def pinned(name: str, folder: Path) -> str:
    """The name that will always give what `download` has put in `folder`."""
    return f"{name.partition('@')[0]}@{folder.name}"


def weight_files(folder: Path) -> list[Path]:
    patterns = (*_WEIGHTS, "model*.safetensors", "pytorch_model*.bin")
    return next(filter(None, (sorted(folder.glob(pattern)) for pattern in patterns)), [])


def feature_settings(folder: Path) -> dict[str, Any]:
    processor = read_json_object(folder / "processor_config.json", optional=True)
    alone = read_json_object(folder / "preprocessor_config.json", optional=True)
    return processor.get("feature_extractor") or alone


def read_tensors(folder: Path) -> Tensors:
    tensors: Tensors = {}
    for file in weight_files(folder):
        tensors |= named_tensors(read_torch_file(file), file)
    return tensors
