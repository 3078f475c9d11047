"""Another program's checkpoint -> a run."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from torch import Tensor

from elocute.compat.mlperf_yaml import apply_model_yaml
from elocute.config.loading import Draft
from elocute.config.schema import Config
from elocute.data.text.wordpiece import VOCABULARY_FILE, read_vocabulary
from elocute.data.tokenizers import Characters, read_tokenizer
from elocute.engine.checkpoints import Checkpoint
from elocute.engine.run_folder import RunFolder
from elocute.errors import ElocuteError
from elocute.files import write_atomically
from elocute.jobs.configs import draft_of, finish
from elocute.tasks.kinds import kind_of
from elocute.weights.bert import in_dialect, sentence_task_of
from elocute.weights.bert_names import names
from elocute.weights.mlperf import ALPHABET
from elocute.weights.paddle import write_fluid_folder
from elocute.weights.source import Source


def renaming_table(
    origins: Mapping[str, str], tensors: Mapping[str, Tensor], skipped: Sequence[str]
) -> str:
    lines = [f"{theirs} --> {ours} {list(tensors[ours].shape)}" for ours, theirs in origins.items()]
    return "\n".join([*lines, *(f"{name} is skipped" for name in skipped)])


def _mlperf_tokenizer(source: Source, config: Config) -> dict[str, bytes]:
    """Such a checkpoint has none of its own."""
    own = config.tokenizer
    classes = len(source.weights["joiner.output.bias"])
    tokenizer = (
        read_tokenizer(own.path) if own.path else Characters(own.alphabet or ALPHABET, False)
    )
    if len(tokenizer) != classes:
        raise ElocuteError(
            f"{source.name} has {classes:,} classes, and the tokenizer {len(tokenizer):,}; give "
            "--model_config with its YAML, or tokenizer.path=ITS_SENTENCEPIECE_MODEL"
        )
    return {tokenizer.file_name: tokenizer.to_bytes()}


def _text_files(source: Source, config: Config) -> dict[str, bytes]:
    if path := config.tokenizer.path:
        return source.files | {VOCABULARY_FILE: read_vocabulary(path, True).to_bytes()}
    if VOCABULARY_FILE not in source.files:
        raise ElocuteError(
            f"there is no {VOCABULARY_FILE} beside {source.name}; add tokenizer.path=FILE"
        )
    return source.files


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
    if not source.listens:
        if "model.bert.heads" not in source.settings:
            raise ElocuteError(f"there is no bert_config.json beside {source.name}; put it there")
        length = min(source.settings["model.bert.max_positions"], 512)
        draft.set("data.max_length", length, source.name)
        if source.recipe == "text-classifier":
            draft.set("classify.model", "bert", source.name)
        else:
            draft.set("pretrain.sentence_task", sentence_task_of(source), source.name)
    if any(re.match(r"tasks?[.=]", override) for override in overrides):
        raise ElocuteError("a converted model keeps its task; train a new run with model.init")
    draft.override(overrides)
    return draft


def to_run(
    source: Source, out: Path, overrides: list[str], model_config: Path | None = None
) -> str:
    """Returns the table of what became of each tensor."""
    folder = RunFolder(out)
    config, provenance = finish(
        _draft(source, overrides, model_config), overrides, quietly=not overrides
    )
    files = _mlperf_tokenizer(source, config) if source.listens else _text_files(source, config)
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


def to_fluid(source: Source, folder: Path) -> str:
    layers = len({name.split(".")[2] for name in source.weights if name.startswith("bert.layers.")})
    if not layers:
        raise ElocuteError(f"{source.name} is not a BERT, so it has no Fluid form")
    tensors = in_dialect(source.weights, "fluid", layers)
    write_fluid_folder(folder, tensors)
    origins = {x.theirs: source.origins.get(x.ours, x.ours) for x in names("fluid", layers)}
    return renaming_table({name: origins[name] for name in tensors}, tensors, source.skipped)
