"""`--format elocute`: a run that has only what inference and fine-tuning need."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from elocute import __version__
from elocute.config.components import TASKS
from elocute.config.keys import Entry, entries, holds_paths, settings_of
from elocute.config.marks import CONSENT, START
from elocute.exporters.base import Exporter, ExportOptions, Findings
from elocute.importers.base import read_source
from elocute.run.loading import load
from elocute.run.report.outcome import NOT_STATED, outcome_of
from elocute.run.report.sharing import PRIVATE_OPTIONS
from elocute.runtime.errors import ElocuteError
from elocute.store.checkpoints import Checkpoint
from elocute.store.folder import Beginnings, RunFolder, config_yaml, is_of_a_task
from elocute.task.config import TaskConfig
from elocute.task.loss_terms import LOSS_TERMS_KEY
from elocute.task.origin import Origin, origin_of


def _is_shipped(entry: Entry) -> bool:
    """Not the paths of this machine, the user's hot words, or what only the training needed."""
    is_private = entry.key.removeprefix("decode.") in PRIVATE_OPTIONS
    is_local = holds_paths(entry.field.annotation) or CONSENT in entry.field.metadata
    is_of_training = entry.effect == START or entry.key.startswith(f"{LOSS_TERMS_KEY}.")
    return not (is_private or is_local or is_of_training or entry.key == "data.weights")


def _task_files(origin: Origin) -> Mapping[str, bytes]:
    run = RunFolder(origin.run)
    if run.exists():
        is_plugin = origin.config.task not in TASKS.built_in_names()
        files = (x for x in run.task_files(origin.task) if is_plugin or is_of_a_task(x.name))
        return {file.name: file.read_bytes() for file in files}
    source = read_source(origin.pinned or str(origin.run), language=origin.language)
    return source.run_files(settings_of(origin.config))


def _provenance(origin: Origin) -> dict[str, Any]:
    outcome = outcome_of(origin)
    job: dict[str, Any] = {
        "converted_from": origin.short_name,
        "versions": {"elocute": __version__},
        "languages": outcome.languages,
    }
    if outcome.source_license not in (None, NOT_STATED):
        job["source_license"] = outcome.source_license
    return job


class SmallRunExporter(Exporter):
    quantizations = ()
    main_files = ("config.yaml", "run.json")

    def write(
        self, model: Any, config: TaskConfig, folder: Path, options: ExportOptions
    ) -> Findings:
        if options.int8:
            raise ElocuteError("elocute runs no int8 weights; use --format onnx or sherpa-onnx")
        origin = origin_of(model)
        for name, data in _task_files(origin).items():
            (folder / name).write_bytes(data)
        settings = {entry.key: entry.value for entry in entries(config) if _is_shipped(entry)}
        run = RunFolder(folder)
        run.create(config_yaml(settings), Beginnings(), _provenance(origin))
        weights = {name: tensor.clone() for name, tensor in model.state_dict().items()}
        run.checkpoints.write(0, Checkpoint({"complete": True}, {"model": weights}))
        loaded = load(folder).state_dict()
        if not all(loaded[name].equal(x.to(loaded[name])) for name, x in weights.items()):
            raise ElocuteError("the export loads with other weights, so it is not exported")
        return Findings(["elocute loads it, with the same weights"], {"task": config.task})
