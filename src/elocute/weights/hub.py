"""Hugging Face's folders, and its hub."""

import json
import re
from pathlib import Path

from elocute.errors import ElocuteError, gist, import_extra
from elocute.files import read_json_object
from elocute.models.wav2vec2 import WAV2VEC2_FILE
from elocute.weights.source import Source, Tensors
from elocute.weights.torch_files import named_tensors, read_torch_file

_SMALL_FILES = ["config.json", "*_config.json", "vocab.txt", "tokenizer.json", "*.index.json"]
_WEIGHTS = ("model*.safetensors", "pytorch_model*.bin")


def download(name: str) -> Path:
    if not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", name) or (
        "/" in name and Path(name).parent.is_dir()
    ):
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


def from_wav2vec2(name: str, folder: Path) -> Source:
    preprocessor = read_json_object(folder / "preprocessor_config.json", optional=True)
    settings = read_json_object(folder / "config.json")
    settings["do_normalize"] = preprocessor.get("do_normalize", True)
    tensors = read_tensors(folder)
    origins = {}
    for theirs in tensors:
        own = theirs.removeprefix("wav2vec2.")
        own = re.sub(
            r"weight_([gv])$", lambda m: f"parametrizations.weight.original{'gv'.index(m[1])}", own
        )
        if own.startswith(("feature_extractor.", "feature_projection.", "encoder.")):
            origins[f"frontend.model.{own}"] = theirs
    return Source(
        name,
        listens=True,
        settings={"features.kind": "wav2vec2", "features.sample_rate": 16_000},
        weights={ours: tensors[theirs] for ours, theirs in origins.items()},
        files={WAV2VEC2_FILE: json.dumps(settings).encode()},
        origins=origins,
    )
