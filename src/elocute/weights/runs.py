"""An earlier run as the start of a new one."""

import re
from pathlib import Path

from elocute.config.changes import settings
from elocute.engine.checkpoints import read_checkpoint
from elocute.engine.run_folder import RunFolder
from elocute.engine.selection import select_weights
from elocute.errors import ElocuteError
from elocute.weights.source import Progress, Source

_SPEECH_SHAPE = (
    r"features\.(?!on_cpu|trainable).*|model\.(encoder|predictor|joiner)\.(?!.*dropout).*"
)
_TEXT_SHAPE = r"model\.bert\.(?!.*dropout|init_).*|tokenizer\.lowercase|classify\.embedding_width"
_OWN_FILES = ("tokenizer.*", "wav2vec2.json", "vocab.txt", "labels.json")


def is_run(path: Path) -> bool:
    return (path / "run.json").exists() or (path / "state.json").exists()


def read_run(path: Path, with_progress: bool) -> Source:
    """`path` is a run, or one of its checkpoints."""
    is_checkpoint = (path / "state.json").exists()
    folder = RunFolder(path.parents[1] if is_checkpoint else path)
    config = folder.config()
    if config.tasks:
        raise ElocuteError(f"{folder} has several tasks; use train.init_from_checkpoint_rules")
    weights = select_weights(folder, int(path.name.rpartition("-")[2]) if is_checkpoint else "last")
    listens = "encoder.normalizer.mean" in weights
    shape = _SPEECH_SHAPE if listens else _TEXT_SHAPE
    source = Source(
        str(path),
        listens,
        {key: value for key, value in settings(config).items() if re.fullmatch(shape, key)},
        weights,
        {file.name: file.read_bytes() for name in _OWN_FILES for file in folder.path.glob(name)},
    )
    if with_progress:
        store = folder.checkpoints
        state, groups = read_checkpoint(path if is_checkpoint else store.path(store.steps()[-1]))
        source.progress = Progress(
            groups, state.get("position", {}).get("step", 0)
        )  # none if converted
    return source
