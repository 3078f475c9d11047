"""BERT's and ERNIE's tensors from another program -> ours, and back."""

import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from elocute.config.building import Builder
from elocute.config.draft import Author, Draft
from elocute.data.text import rules
from elocute.data.text.wordpiece import VOCABULARY_FILE, Vocabulary, read_tokens, read_vocabulary
from elocute.errors import ElocuteError
from elocute.files import read_json_object
from elocute.importers.source import LABELS_FILE, Progress, Source, Tensors
from elocute.text.bert import BertConfig
from elocute.text.importers.bert_json import shape_settings
from elocute.text.importers.bert_names import LAYER_PREFIXES, Name, names
from elocute.text.pretraining.config import ORDERS

_CONFIG_FILES = ("bert_config.json", "ernie_config.json", "config.json", "model_config.json")
_ALWAYS = r"bert\.(embeddings\.(words|positions|types)|layers)\."
_SENTENCE_TASKS = {0: "none", len(ORDERS): "reorder"}  # by the classes of the sentence head
_FLUID_STEP = "@LR_DECAY_COUNTER@"
_WORDS = "bert.embeddings.words.weight"
_OUTPUT_WORDS = "token_head.words.weight"


class _BertSource(Source):
    def configure_run(self, draft: Draft, model_config: Path | None) -> None:
        super().configure_run(draft, model_config)
        if "model.bert.heads" not in self.settings:
            raise ElocuteError(f"there is no bert_config.json beside {self.name}; put it there")
        classes = len(self.weights.get("sentence_head.bias", ()))
        # Only a classifier's recipe has `model.kind`, and only pretraining's has `pretrain`.
        settings = {
            "data.max_length": min(self.settings["model.bert.max_positions"], 512),
            "model.kind": "bert",
            "pretrain.sentence_task": _SENTENCE_TASKS.get(classes, "next_sentence"),
        }
        draft.update(settings, self.name, author=Author.RUN)

    def run_files(self, settings: Mapping[str, Any]) -> Mapping[str, bytes]:
        if path := settings["tokenizer.path"]:
            return {**self.files, VOCABULARY_FILE: read_vocabulary(Path(path), True).to_bytes()}
        if VOCABULARY_FILE not in self.files:
            raise ElocuteError(
                f"there is no {VOCABULARY_FILE} beside {self.name}; add tokenizer.path=FILE"
            )
        return self.files


def _usual(name: str, dialect: str) -> str:
    """Spells a tensor's name as the table does."""
    if dialect == "fluid":
        return re.sub(r"_pre_(att|ffn)_layer_norm", r"_post_\1_layer_norm", name)
    if dialect == "tf":
        return name
    name = re.sub(r"^(ernie\.|(?=(embeddings|encoder|pooler)\.))", "bert.", name)
    return re.sub(r"\.gamma$", ".weight", re.sub(r"\.beta$", ".bias", name))


def _names_present(
    where: str, dialect: str, stored: Mapping[str, Tensor], layers: int | None
) -> list[Name]:
    """Refuses an encoder with a tensor missing, and half a head."""
    actual = {_usual(name, dialect): name for name in stored}
    pattern = re.escape(LAYER_PREFIXES[dialect]).replace(r"\{\}", r"(\d{1,4})")
    numbers = {int(match[1]): name for name in actual if (match := re.match(pattern, name))}
    if layers and max(numbers, default=0) >= layers:
        raise ElocuteError(f"{where} has {numbers[max(numbers)]}, but its config {layers} layers")
    table = list(names(dialect, layers or max(numbers, default=0) + 1))

    def part(name: Name) -> str:
        is_in_head = name.ours.startswith("token_head") and name.ours != _OUTPUT_WORDS
        return "token_head" if is_in_head else name.ours.rpartition(".")[0]

    present = {part(name) for name in table if name.theirs in actual}
    for name in table:
        if name.theirs not in actual and (re.match(_ALWAYS, name.ours) or part(name) in present):
            raise ElocuteError(f"{where} lacks {name.theirs}; it is not a whole BERT")
    return [name._replace(theirs=actual[name.theirs]) for name in table if name.theirs in actual]


def _oriented(tensor: Tensor, name: Name) -> Tensor:
    return (tensor.T if name.transposed and tensor.dim() == 2 else tensor).float().contiguous()


def _fluid_progress(
    stored: Mapping[str, Tensor], present_names: list[Name], weights: Tensors
) -> Progress:
    step = int(stored[_FLUID_STEP].flatten()[0]) + 1 if _FLUID_STEP in stored else 0
    optimizer: Tensors = {}
    for name in present_names:
        slots = {"exp_avg": f"{name.theirs}_moment1_0", "exp_avg_sq": f"{name.theirs}_moment2_0"}
        if step and all(slot in stored for slot in slots.values()):
            optimizer |= {f"{name.ours}.{k}": _oriented(stored[x], name) for k, x in slots.items()}
            optimizer[f"{name.ours}.step"] = torch.tensor(float(step))
    return Progress({"model": weights, "optimizer": optimizer}, step)


def _beside(folder: Path, *file_names: str) -> Path | None:
    paths = (place / name for place in (folder, folder.parent) for name in file_names)
    return next((path for path in paths if path.is_file()), None)


def _tokens(folder: Path) -> list[str] | None:
    if (path := folder / "tokenizer.json").is_file() and not (folder / VOCABULARY_FILE).is_file():
        try:  # newer versions of transformers save only this
            ids = read_json_object(path)["model"]["vocab"]
            return sorted(ids, key=ids.__getitem__)
        except (KeyError, TypeError):
            raise ElocuteError(
                f"{path} has no WordPiece vocabulary; add a {VOCABULARY_FILE}"
            ) from None
    return read_tokens(listed) if (listed := _beside(folder, VOCABULARY_FILE)) else None


def _add_vocabulary(files: dict[str, bytes], settings: dict[str, Any], folder: Path) -> None:
    if tokens := _tokens(folder):
        vocabulary = Vocabulary(tokens, True, f"the vocabulary in {folder}")
        files[VOCABULARY_FILE] = vocabulary.to_bytes()
        capitals = sum(bool(re.fullmatch("[A-Z][a-z]+", token)) for token in vocabulary.tokens)
        stated = read_json_object(folder / "tokenizer_config.json", optional=True)
        settings["tokenizer.lowercase"] = stated.get("do_lower_case", not capitals)
        if stated.get("strip_accents") is False:
            files[rules.RULES_FILE] = rules.KEEPS_MARKS


def from_bert(where: str, dialect: str, stored: Mapping[str, Tensor], folder: Path) -> Source:
    """`folder`, or the one above it, may have the config and the vocabulary."""
    settings: dict[str, Any] = {}
    layers = None
    described = {}
    if config_file := _beside(folder, *_CONFIG_FILES):
        settings = shape_settings(config_file, gelu_is_tanh=dialect == "tf")
        draft = Draft()
        draft.update(settings, str(config_file))
        layers = len(set(Builder().build(BertConfig, draft.settings, "model.bert.").layer_order))
        described = read_json_object(config_file)
    present_names = _names_present(where, dialect, stored, layers)
    weights = {name.ours: _oriented(stored[name.theirs], name) for name in present_names}
    origins = {name.ours: name.theirs for name in present_names}
    used = set(origins.values())
    for name in stored:
        if name.endswith("task_type_embeddings.weight") and described.get("use_task_id", True):
            weights["bert.embeddings.types.weight"] += stored[name][0]  # task 0, as by default
            used.add(name)
    if _OUTPUT_WORDS in weights and torch.equal(weights[_OUTPUT_WORDS], weights[_WORDS]):
        del weights[_OUTPUT_WORDS], origins[_OUTPUT_WORDS]
    classes = len(weights.get("classifier.bias", ()))
    heads = {
        "pre_norm": "bert.final_norm.weight" in weights,
        "tied": _OUTPUT_WORDS not in weights,
        "token_head": "token_head.bias" in weights,
        "answer_head": "answer_head.bias" in weights,
        "label_classes": classes,
    }
    files: dict[str, bytes] = {}
    source = _BertSource(
        where,
        is_speech=False,
        settings=settings | {f"model.bert.{key}": value for key, value in heads.items()},
        weights=weights,
        files=files,
        origins=origins,
        skipped=[name for name in stored if name not in used],
        recipe="text-classifier" if classes and not heads["token_head"] else "ernie-base",
        essential=r"bert\.(?!pooler)",
        progress=_fluid_progress(stored, present_names, weights) if dialect == "fluid" else None,
    )
    _add_vocabulary(files, source.settings, folder)
    if classes:
        given = described.get("id2label")
        given = given if isinstance(given, dict) else {}
        labels = [str(given.get(str(index), index)) for index in range(classes)]
        files[LABELS_FILE] = json.dumps(labels).encode()
    return source


def in_dialect(weights: Tensors, dialect: str, layers: int) -> Tensors:
    return {
        x.theirs: _oriented(weights[x.ours], x) for x in names(dialect, layers) if x.ours in weights
    }
