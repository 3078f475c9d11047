"""Another program's checkpoint -> a run."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from torch import Tensor

from elocute.compat.mlperf_yaml import apply_model_yaml
from elocute.config.loading import Draft
from elocute.config.schema import Config
from elocute.data.tokenizers import Characters, read_tokenizer
from elocute.engine.checkpoints import Checkpoint
from elocute.engine.run_folder import RunFolder
from elocute.errors import ElocuteError
from elocute.files import write_atomically
from elocute.jobs.configs import draft_of, finish
from elocute.tasks.kinds import kind_of
from elocute.weights.mlperf import ALPHABET
from elocute.weights.reading import read_source
from elocute.weights.source import Source


def renaming_table(
    origins: Mapping[str, str], tensors: Mapping[str, Tensor], skipped: Sequence[str]
) -> str:
    lines = [f"{theirs} --> {ours} {list(tensors[ours].shape)}" for ours, theirs in origins.items()]
    return "\n".join([*lines, *(f"{name} is skipped" for name in skipped)])


def _mlperf_tokenizer(source: Source, config: Config) -> dict[str, bytes]:
    """Such a checkpoint has none of its own."""
    own, classes = config.tokenizer, len(source.weights["joiner.output.bias"])
    tokenizer = (
        read_tokenizer(own.path) if own.path else Characters(own.alphabet or ALPHABET, False)
    )
    if len(tokenizer) != classes:
        raise ElocuteError(
            f"{source.name} has {classes:,} classes, and the tokenizer {len(tokenizer):,}; give "
            "--model_config with its YAML, or tokenizer.path=ITS_SENTENCEPIECE_MODEL"
        )
    return {tokenizer.file_name: tokenizer.to_bytes()}


def _draft(source: Source, overrides: list[str], model_config: Path | None) -> Draft:
    if not source.recipe:
        raise ElocuteError(
            f"{source.name} needs no converting; train with model.init={source.name}"
        )
    draft = draft_of(source.recipe)
    if model_config and not source.listens:
        raise ElocuteError("--model_config is for checkpoints of the MLPerf RNN-T; leave it out")
    if model_config:
        apply_model_yaml(draft, model_config)
    for key, value in source.settings.items():
        draft.set(key, value, source.name)
    draft.override(overrides)
    return draft


def convert(name: str, out: Path, overrides: list[str], model_config: Path | None = None) -> str:
    """Returns the table of what became of each tensor."""
    source, folder = read_source(name), RunFolder(out)
    config, provenance = finish(_draft(source, overrides, model_config), overrides)
    files = _mlperf_tokenizer(source, config) if source.listens else source.files
    with folder.claim():
        if folder.checkpoints.steps():
            raise ElocuteError(f"{folder} holds a run already; choose another folder")
        for file_name, data in files.items():
            write_atomically(folder.path / file_name, data)
        model = kind_of(config).blank_model(config, folder.path)
        source.fill(model)
        weights = {key: x.clone() for key, x in model.state_dict().items()}
        folder.begin_job(config, provenance | {"converted_from": source.name})
        folder.checkpoints.write(0, Checkpoint({"complete": True}, {"model": weights}))
    return renaming_table(source.origins, source.weights, source.skipped)
