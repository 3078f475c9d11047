"""Another program's checkpoint -> a run."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from torch import Tensor

from elocute.devices import preserved_random_state
from elocute.errors import ElocuteError
from elocute.files import write_atomically
from elocute.importers.base import read_source
from elocute.importers.source import Source
from elocute.run.config import build_config
from elocute.run.drafting import draft_of
from elocute.run.provenance import provenance
from elocute.store.checkpoints import Checkpoint
from elocute.store.folder import RunFolder


def convert(
    source: str | Path, *overrides: str, out: str | Path, model_config: str | Path | None = None
) -> Path:
    """Turns another program's checkpoint into a run in the folder `out`, and returns the folder.

    Args:
        source: a TensorFlow, Paddle, NeMo, Hugging Face or MLPerf checkpoint, or a hub name.
        overrides: settings such as "tokenizer.path=vocab.txt".
        model_config: the model YAML of an MLPerf checkpoint.
    """
    folder = RunFolder(out)
    with preserved_random_state():
        to_run(
            read_source(str(source)),
            folder,
            overrides,
            Path(model_config) if model_config else None,
        )
    return folder.path


def to_run(
    source: Source, folder: RunFolder, overrides: Sequence[str], model_config: Path | None
) -> None:
    if not source.recipe:
        raise ElocuteError(
            f"{source.name} needs no converting; train with model.init={source.name}"
        )
    if any(re.match(r"tasks?[.=]", override) for override in overrides):
        raise ElocuteError("a converted model keeps its task; train a new run with model.init")
    draft = draft_of(source.recipe)
    source.configure_run(draft, model_config)
    draft.override(overrides)
    config = build_config(draft)
    if overrides:
        config.warn_of_idle_settings()
    files = source.run_files(config.settings())
    with folder.claim():
        if folder.checkpoints.steps():
            raise ElocuteError(f"{folder} holds a run already; choose another folder")
        for file_name, data in files.items():
            write_atomically(folder.path / file_name, data)
        model = config.task.build_model(folder.path)
        source.fill(model)
        weights = {name: tensor.clone() for name, tensor in model.state_dict().items()}
        job = provenance(draft) | {"converted_from": source.pinned or source.name}
        folder.begin_job(config.to_yaml(), config.beginnings(), job)
        folder.checkpoints.write(0, Checkpoint({"complete": True}, {"model": weights}))


def renaming_table(
    origins: Mapping[str, str], tensors: Mapping[str, Tensor], skipped: Sequence[str]
) -> str:
    lines = [f"{theirs} --> {ours} {list(tensors[ours].shape)}" for ours, theirs in origins.items()]
    return "\n".join([*lines, *(f"{name} is skipped" for name in skipped)])
