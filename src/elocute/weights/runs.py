"""An earlier run as the start of a new one."""

import re
from pathlib import Path

from elocute.config.changes import settings
from elocute.data.text.wordpiece import VOCABULARY_FILE
from elocute.engine.checkpoints import is_checkpoint, read_checkpoint, read_weights
from elocute.engine.run_folder import RunFolder
from elocute.engine.selection import select_weights
from elocute.errors import ElocuteError
from elocute.models.wav2vec2 import WAV2VEC2_FILE
from elocute.weights.source import LABELS_FILE, Progress, Source

_SPEECH_SHAPE = (
    r"features\.(?!on_cpu|trainable).*|model\.(encoder|predictor|joiner)\.(?!.*dropout).*"
)
_TEXT_SHAPE = r"model\.bert\.(?!.*dropout|init_).*|tokenizer\.lowercase|classify\.embedding_width"
_OWN_FILES = ("tokenizer.*", WAV2VEC2_FILE, VOCABULARY_FILE, LABELS_FILE)


def is_run(path: Path) -> bool:
    return RunFolder(path).exists() or is_checkpoint(path)


def read_run(path: Path, with_progress: bool) -> Source:
    """`path` is a run, or one of its checkpoints."""
    checkpoint = path if is_checkpoint(path) else None
    folder = RunFolder(path.resolve().parent.parent if checkpoint else path)
    if not folder.exists():
        raise ElocuteError(
            f"{path} is a checkpoint away from its run, which has its config; give the run, or "
            "use train.init_from_checkpoint_rules"
        )
    config = folder.config()
    if config.tasks:
        raise ElocuteError(f"{folder} has several tasks; use train.init_from_checkpoint_rules")
    weights = read_weights(checkpoint) if checkpoint else select_weights(folder)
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
        state, groups = read_checkpoint(checkpoint or store.path(store.steps()[-1]))
        step = state["position"]["step"] if "position" in state else 0  # or it was converted
        source.progress = Progress(groups, step)
    return source
