"""A model -> files for another runtime, which are run there before they are handed over."""

import json
import tempfile
from pathlib import Path
from typing import Any

import torch

from elocute import __version__
from elocute.engine.run_folder import RunFolder
from elocute.errors import ElocuteError
from elocute.export import hugging_face, litert, onnx_graphs, sherpa
from elocute.export.comparison import Findings

FORMAT_VERSION = 1
_RECORD = "export.json"


def _write(model: Any, kind: str, folder: Path, int8: bool, seconds: float | None) -> Findings:
    if seconds and (kind, model.config.kind) != ("litert", "audio"):
        raise ElocuteError("--seconds is for audio classifiers in litert; the rest take any length")
    if kind == "litert":
        return litert.write(model, folder, int8, seconds)
    writers = {"onnx": onnx_graphs.write, "sherpa-onnx": sherpa.write, "hf": hugging_face.write}
    return writers[kind](model, folder, int8)


def export(model: Any, kind: str, out: Path, int8: bool, seconds: float | None = None) -> str:
    """Returns a report. Nothing is left in `out` by an export that fails."""
    if out.is_file() or RunFolder(out).exists():
        raise ElocuteError(f"{out} is a file or a run; give a folder for the export")
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".export-", dir=out.parent) as scratch, torch.no_grad():
        findings = _write(model, kind, Path(scratch), int8, seconds)
        record = {"version": FORMAT_VERSION, "elocute": __version__, "format": kind, "int8": int8}
        (Path(scratch) / _RECORD).write_text(json.dumps(record | findings.facts, indent=2) + "\n")
        out.mkdir(exist_ok=True)
        files = [file.replace(out / file.name) for file in sorted(Path(scratch).iterdir())]
    return "\n".join(
        [*(f"{file}: {file.stat().st_size / 1e6:,.3f} MB" for file in files), *findings.lines]
    )
