"""Writes a model for another runtime."""

import filecmp
import json
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple

import torch

from elocute import __version__
from elocute.api.transcribe import recognizer_config
from elocute.config.components import EXPORTERS
from elocute.config.section import replace_keys
from elocute.exporters.base import SCORES_FACT, SECONDS_REFUSAL, ExportOptions, Findings
from elocute.exporters.scores import input_of, validation_rows
from elocute.io.outputs import Outputs
from elocute.io.writing import naming_errors, scratch_folder
from elocute.run.inputs import model_files
from elocute.run.loading import ModelOrRun, open_model
from elocute.run.precision import precision_of
from elocute.run.report.model_cards import card_name, model_card
from elocute.run.resolve.drafting import Data, paths_of
from elocute.runtime.errors import ElocuteError
from elocute.runtime.messages import size_text
from elocute.speech.asr.recognizer import Recognizer
from elocute.store.folder import RunFolder, is_of_a_task
from elocute.task.origin import origin_of

FORMAT_VERSION = 1
_RECORD = "export.json"


class Export(NamedTuple):
    """What `export` wrote. As a string, it is the report that the command prints."""

    files: list[Path]
    record: dict[str, Any]
    """What `export.json` holds, such as the `differences` from PyTorch."""
    remarks: list[str]

    def __str__(self) -> str:
        sizes = (f"{file}: {size_text(file.stat().st_size)}" for file in self.files)
        return "\n".join([*sizes, *self.remarks])


def move_model(scratch: Path, out: Path, reads: Iterable[Path], overwrite: bool) -> list[Path]:
    """Moves all of a finished model's files into the folder `out`, or none. Returns their paths."""
    names = sorted(x.relative_to(scratch) for x in scratch.rglob("*") if x.is_file())
    files = [out / name for name in names]
    stale = []
    if RunFolder(scratch).exists():  # which would be loaded with another model's tokenizer
        stale = [x for x in out.glob("*") if is_of_a_task(x.name) and x not in files]
        if RunFolder(out).checkpoints.steps() not in ([], [0]):
            raise ElocuteError(f"{out} holds checkpoints; choose another folder")
    outputs = Outputs([*files, *stale], reads, overwrite, folder=out)
    if stale and not (overwrite or RunFolder(out).exists()):
        raise ElocuteError(f"{stale[0]} would be taken for this model's; give a new folder")
    weights = (name for name in names if name.parts[0] == "checkpoints")
    if not all((out / x).is_file() and filecmp.cmp(scratch / x, out / x, False) for x in weights):
        stale += RunFolder(out).results.glob("[0-9a-f]" * 32 + ".json")  # another model's scores
    outputs.move_in({out / name: scratch / name for name in names})
    for file in stale:
        file.unlink()
    return files


def scratch_for(out: Path) -> AbstractContextManager[Path]:
    """On the same file system, though `out` may be a mount."""
    return scratch_folder(out if out.is_dir() else out.parent, ".export-")


def _validation_inputs(model: Any) -> list[Any]:
    try:
        rows = validation_rows(model, ExportOptions())
    except ElocuteError as error:
        reason = str(error).removesuffix("; give --data")
        raise ElocuteError(
            f"int8-static needs examples, and {reason}; use int8, or in Python give `calibration`"
        ) from None
    return [input_of(model, row) for row in rows]


def _judge(findings: Findings, options: ExportOptions, allow_worse: bool) -> None:
    if options.data and SCORES_FACT not in findings.facts:
        raise ElocuteError(
            "--data is for recognisers in sherpa-onnx, for Whisper in ggml, ctranslate2 and hf, "
            "and for classifiers with one label to an example in onnx, litert and mediapipe"
        )
    if not findings.shortfall:
        return
    if not allow_worse:
        cure = "Quantise less" if options.quantize else "Try another format"
        raise ElocuteError(
            "the export is much worse than its model, so nothing is written: "
            f"{findings.shortfall}. {cure}, or add --allow-worse (in Python, allow_worse=True)"
        )
    findings.facts["much_worse"] = True
    findings.lines.append("The export is much worse than its model.")


def _name_stand_ins(model: Any, findings: Findings) -> None:
    """Other runtimes know a language only by its token."""
    if isinstance(model, Recognizer) and (stand_ins := model.tokenizer.stand_ins):
        findings.facts["stand_ins"] = dict(stand_ins)
        findings.lines += [
            f"For {name}, ask the runtime for the language {code}, and expect it to report that."
            for name, code in stand_ins.items()
        ]


def export(
    model: ModelOrRun,
    format: str,
    out: str | Path,
    *,
    quantize: str | None = None,
    seconds: float | None = None,
    head: str | None = None,
    latency_ms: int | None = None,
    license: str | None = None,
    calibration: Sequence[Any] = (),
    data: Data | None = None,
    allow_worse: bool = False,
    overwrite: bool = False,
) -> Export:
    """Writes a model in the folder `out`, runs it in its runtime, and compares it with PyTorch.

    An export that is much worse than its model fails, and one that fails changes nothing in `out`.

    Args:
        model: a run, or what `load` returned, on the CPU.
        format: "onnx", "sherpa-onnx", "ggml", "ctranslate2", "litert", "mediapipe", "hf", "nemo" or
            "elocute".
        quantize: how to store the weights, such as "int8", "float16" or, for "ggml", "q5_0". With
            "int8-static", "litert" and "mediapipe" quantise activations too.
        seconds: the length of the audio input, for a format whose shapes are fixed.
        head: which of a recogniser's heads is exported, such as "ctc".
        latency_ms: which of a Nemotron model's latencies the export has, or has by default.
        license: what the model card states, such as "apache-2.0".
        calibration: texts or recordings, from which "int8-static" takes the activations' ranges.
            By default, some of the run's validation data.
        data: what to score the export on, as for `evaluate`. By default, some of the run's
            validation data.
        allow_worse: write it even if it is much worse than its model.
        overwrite: replace files that elocute did not write, or that were changed. Never an input.
    """
    out = Path(out)
    exporter = EXPORTERS.get(format)()
    if quantize not in (None, "int8", *exporter.quantizations):
        choices = ", ".join(exporter.quantizations)
        cure = f"choose {choices}" if choices else "leave out --quantize"
        raise ElocuteError(f"--format {format} cannot quantise to {quantize}; {cure}")
    if calibration and quantize != "int8-static":
        raise ElocuteError('calibration is for quantize="int8-static"')
    if seconds and not exporter.has_fixed_shapes:
        raise ElocuteError(SECONDS_REFUSAL)
    run, has_record = RunFolder(out), (out / _RECORD).exists()
    replaces_export = format == "elocute" and has_record and run.checkpoints.steps() == [0]
    if out.is_file() or (run.exists() and not replaces_export):
        raise ElocuteError(f"{out} is a file or a run; give a folder for the export")
    card = card_name(out)
    expected = {_RECORD, *exporter.main_files}
    if card:
        expected.add(card)
    options = ExportOptions(
        int8=quantize in ("int8", "int8-static", "q8_0"),
        seconds=seconds,
        float16=quantize == "float16",
        quantize=quantize and str(quantize),
        data=() if data is None else paths_of(data),
    )
    reads = [*model_files(model), *options.data]
    Outputs((out / name for name in sorted(expected)), reads, overwrite, folder=out)
    record = {"version": FORMAT_VERSION, "elocute": __version__, "format": format}
    with open_model(model, "cpu") as module, torch.no_grad():
        if not all(parameter.is_cpu for parameter in module.parameters()):
            raise ElocuteError("a model is exported from the CPU; give model.cpu()")
        if precision_of(module) == "int8":
            raise ElocuteError("this model is loaded in int8; export it by name, with `quantize`")
        config = origin_of(module).config
        if head or latency_ms is not None:
            asr = recognizer_config(module, "--head" if head else "--latency-ms")
            decode = replace_keys(asr.decode, head=head or asr.decode.head)
            if latency_ms is not None:
                decode = replace_keys(decode, latency_ms=latency_ms)
            config, module = replace_keys(asr, decode=decode), module.at_latency(latency_ms)
        if quantize == "int8-static":
            options = options._replace(calibration=calibration or _validation_inputs(module))
        with naming_errors(out), scratch_for(out) as scratch:
            findings = exporter.write(module, config, scratch, options)
            _judge(findings, options, allow_worse)
            if format != "elocute":
                _name_stand_ins(module, findings)
            record |= {"int8": options.int8, "quantize": quantize} | findings.facts
            (scratch / _RECORD).write_text(json.dumps(record, indent=2) + "\n")
            if card:
                text = model_card(module, format, license, head)
                (scratch / card).write_text(text, encoding="utf-8")
            files = move_model(scratch, out, reads, overwrite)
    return Export(files, record, findings.lines)
