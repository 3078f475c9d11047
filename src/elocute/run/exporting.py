"""Writes a model for another runtime."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch

from elocute import __version__
from elocute.components import EXPORTERS
from elocute.config.section import revised
from elocute.errors import ElocuteError
from elocute.exporters.base import QUANTIZATIONS, ExportOptions
from elocute.files import naming
from elocute.run.decoding import recognizer_config
from elocute.run.loading import ModelOrRun, opened, origin_of
from elocute.run.model_cards import card_name, model_card
from elocute.scratch import scratch_folder
from elocute.store.folder import RunFolder, is_of_a_task
from elocute.task.config import SECONDS_REFUSAL

FORMAT_VERSION = 1
_RECORD = "export.json"
_CALIBRATION_EXAMPLES = 200


class Export(NamedTuple):
    """What `export` wrote. As a string, it is the report that the command prints."""

    files: list[Path]
    record: dict[str, Any]
    """What `export.json` holds, such as the `differences` from PyTorch."""
    remarks: list[str]

    def __str__(self) -> str:
        sizes = (f"{file}: {file.stat().st_size / 1e6:,.3f} MB" for file in self.files)
        return "\n".join([*sizes, *self.remarks])


def _is_only_an_export(run: Path) -> bool:
    return (run / _RECORD).exists() and RunFolder(run).checkpoints.steps() == [0]


def _moved(scratch: Path, out: Path) -> list[Path]:
    files = sorted(x.relative_to(scratch) for x in scratch.rglob("*") if x.is_file())
    if RunFolder(scratch).exists():  # which would be loaded with another model's tokenizer
        stale = [x for x in out.glob("*") if is_of_a_task(x.name) and Path(x.name) not in files]
        if stale and not RunFolder(out).exists():
            raise ElocuteError(f"{stale[0]} would be taken for this model's; give a new folder")
        for file in stale:
            file.unlink()
    for file in files:
        (out / file).parent.mkdir(parents=True, exist_ok=True)
    return [(scratch / file).replace(out / file) for file in files]


def _validation_inputs(model: Any) -> list[Any]:
    try:
        rows = origin_of(model).config.scorer(model, [])().rows
    except ElocuteError as error:
        reason = str(error).removesuffix("; give --data")
        raise ElocuteError(
            f"int8-static needs examples, and {reason}; use int8, or in Python give `calibration`"
        ) from None
    spread = rows[:: -(-len(rows) // _CALIBRATION_EXAMPLES)]
    return [row.get("pair", row.get("input")) for row in spread]


def export(
    model: ModelOrRun,
    format: str,
    out: str | Path,
    *,
    quantize: str | None = None,
    seconds: float | None = None,
    head: str | None = None,
    license: str | None = None,
    calibration: Sequence[Any] = (),
) -> Export:
    """Writes a model in the folder `out`, runs it in its runtime, and compares it with PyTorch.

    An export that fails leaves nothing in `out`.

    Args:
        model: a run, or what `load` returned, on the CPU.
        format: "onnx", "sherpa-onnx", "litert", "mediapipe", "hf", "nemo" or "elocute".
        quantize: "int8" or "float16", to store the weights so; or "int8-static", for activations
            too. The last two are for "litert" and "mediapipe".
        seconds: the length of the audio input, for a format whose shapes are fixed.
        head: which of a recogniser's heads is exported, such as "ctc".
        license: what the model card states, such as "apache-2.0".
        calibration: texts or recordings, from which "int8-static" takes the activations' ranges.
            By default, some of the run's validation data.
    """
    out = Path(out)
    exporter = EXPORTERS.get(format)()
    if quantize not in (None, *QUANTIZATIONS):
        raise ElocuteError(f"quantize is {quantize!r}; choose {', '.join(QUANTIZATIONS)}")
    if quantize not in (None, "int8", *exporter.quantizations):
        raise ElocuteError(f"{quantize} is for --format litert and mediapipe; use --quantize int8")
    if calibration and quantize != "int8-static":
        raise ElocuteError('calibration is for quantize="int8-static"')
    if seconds and not exporter.has_fixed_shapes:
        raise ElocuteError(SECONDS_REFUSAL)
    if out.is_file() or (
        RunFolder(out).exists() and not (format == "elocute" and _is_only_an_export(out))
    ):
        raise ElocuteError(f"{out} is a file or a run; give a folder for the export")
    options = ExportOptions(quantize in ("int8", "int8-static"), seconds, quantize == "float16")
    record = {"version": FORMAT_VERSION, "elocute": __version__, "format": format}
    with opened(model, "cpu") as module, torch.no_grad():
        if not all(parameter.is_cpu for parameter in module.parameters()):
            raise ElocuteError("a model is exported from the CPU; give model.cpu()")
        config = origin_of(module).config
        if head:
            asr = recognizer_config(module, "--head")
            config = revised(asr, decode=revised(asr.decode, head=head))
        if quantize == "int8-static":
            options = options._replace(calibration=calibration or _validation_inputs(module))
        with naming(out), scratch_folder(out.parent, ".export-") as scratch:
            findings = exporter.write(module, config, scratch, options)
            record |= {"int8": options.int8, "quantize": quantize} | findings.facts
            (scratch / _RECORD).write_text(json.dumps(record, indent=2) + "\n")
            if card := card_name(out):
                (scratch / card).write_text(model_card(module, format, license), encoding="utf-8")
            files = _moved(scratch, out)
    return Export(files, record, findings.lines)
