"""A folder that `transformers` loads. Each family of models has its own exporter."""

import json
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any, Protocol, runtime_checkable

import safetensors.torch
from torch import Tensor

from elocute.exporters.base import Exporter, ExportOptions, Findings
from elocute.runtime.errors import ElocuteError, import_extra
from elocute.task.config import TaskConfig


@runtime_checkable
class HasHuggingFaceForm(Protocol):
    """A task's config, if `transformers` may have a class for its model."""

    def hugging_face_exporter(self) -> Exporter | None: ...


class HuggingFaceExporter(Exporter):
    quantizations = ()
    main_files = ("config.json", "model.safetensors")

    def write(
        self, model: Any, config: TaskConfig, folder: Path, options: ExportOptions
    ) -> Findings:
        exporter = None
        if isinstance(config, HasHuggingFaceForm):
            exporter = config.hugging_face_exporter()
        if not exporter:
            raise ElocuteError(
                "--format hf is for BERT and ERNIE models, and for Whisper, wav2vec2, w2v-BERT, "
                "Qwen3-ASR and FastConformer recognisers; use --format onnx"
            )
        if options.int8:
            raise ElocuteError("transformers cannot hold int8 weights; use --format onnx")
        return exporter.write(model, config, folder, options)


def quiet_transformers() -> ModuleType:
    transformers = import_extra("transformers", "hub", "This export")
    transformers.logging.disable_progress_bar()
    return transformers


def write_model(folder: Path, tensors: Mapping[str, Tensor], **files: Any) -> None:
    """Each of `files` is written as JSON, under its name."""
    plain = {
        name: (tensor.float() if tensor.is_floating_point() else tensor).contiguous()
        for name, tensor in tensors.items()
    }
    safetensors.torch.save_file(plain, folder / "model.safetensors", {"format": "pt"})
    for name, stored in files.items():
        (folder / f"{name}.json").write_text(json.dumps(stored, indent=2) + "\n")
