"""A LoRA that PEFT saved. It is merged into its base model, which that model's importer reads.

The base is the `base_model_name_or_path` of `adapter_config.json`. A relative path is looked for
from the working directory, then from the adapter's folder and those above it. A tokenizer, a
processor or a `config.json` beside the adapter replaces the base's. A new CTC head needs its
processor there. A new classifier's classes are numbered, unless such a `config.json` names them.

Supported are linear layers, convolutions and embeddings; `rank_pattern` and `alpha_pattern`; rsLoRA
and DoRA; `bias` and `lora_bias`; `modules_to_save`; added tokens and `trainable_token_indices`; and
safetensors and `.bin` files.

Refused by name are other methods, such as AdaLoRA and IA3; initialisations that change the base,
such as PiSSA, OLoRA and LoftQ; `layer_replication` and other variants; and a quantised base. For
those, call PEFT's `merge_and_unload()`, and give the folder that you save the result in.

Whisper's `proj_out` shares its weights with `embed_tokens`, so an adapter that changes only one of
them is refused. Adapt both, with PEFT's `ensure_weight_tying=True`, or neither.
"""

import dataclasses
import json
import re
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from elocute.importers import folders
from elocute.importers.base import Importer, ModelPath, import_model
from elocute.importers.cards import CARD_FILE, stated_license
from elocute.importers.lora import MERGE_ADVICE, Lora, check_plain_lora
from elocute.importers.settings import Settings
from elocute.importers.source import Source, Tensors
from elocute.io.json_files import read_json_object
from elocute.io.outputs import note_reads
from elocute.io.paths import expand_home
from elocute.runtime.errors import ElocuteError

CONFIG_FILE = "adapter_config.json"
_WEIGHTS_FILES = ("adapter_model.safetensors", "adapter_model.bin")
_BASE_KEY = "base_model_name_or_path"
_IN_HUB_CACHE = re.compile(r".*/models--([^/]+)/snapshots/([0-9a-f]{40})/?")
# How the class that each `task_type` loads is named in `transformers`.
_CLASS_ENDINGS = {
    "SEQ_CLS": "ForSequenceClassification",
    "TOKEN_CLS": "ForTokenClassification",
    "QUESTION_ANS": "ForQuestionAnswering",
}
_TASK_HEAD = re.compile(r"(classifier|qa_outputs)\.")
_ANY_HEAD = re.compile(r"(classifier|qa_outputs|cls|lm_head|vocab_\w+)\.")
_LABEL_KEYS = ("id2label", "label2id", "problem_type")
_ROUNDING = 2**-8  # the most that bfloat16 changes a number by, as a share of it


class PeftImporter(Importer):
    """Takes the adapter's folder, or a file of it."""

    def recognizes(self, model: ModelPath) -> bool:
        is_its_file = model.path.name in (CONFIG_FILE, *_WEIGHTS_FILES) and model.path.is_file()
        return is_its_file or bool({CONFIG_FILE, *_WEIGHTS_FILES} & set(model.files))

    def read(self, model: ModelPath) -> Source:
        if model.path.is_file():
            model = dataclasses.replace(model, path=model.path.parent)
        config = read_json_object(model.path / CONFIG_FILE)
        check_plain_lora(model.name, config)
        base = _base_of(model, Settings(config, model.name))
        lora = Lora(model.name, config, _adapter_tensors(model))
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch) / "model"  # importers also look one folder up
            _describe_merged(folder, model, base, _merged_config(model, base, lora, config))
            merged = _MergedModel(folder, model, base, lora)
            try:
                source = import_model(merged)
            except ElocuteError as error:
                raise ElocuteError(str(error).replace(str(folder), model.name)) from None
        if unused := sorted(merged.changed.intersection(source.skipped)):
            raise ElocuteError(
                f"{model.name} has trained {unused[0]}, which would not be used. If that is a CTC "
                f"head, save its processor beside the adapter; otherwise {MERGE_ADVICE}"
            )
        for form in filter(None, (source, source.as_front_end)):
            form.name = model.name  # by which it can be read again
        source.license = stated_license(model.path) or stated_license(base.path)
        return source


def _adapter_tensors(adapter: ModelPath) -> Tensors:
    for file in _WEIGHTS_FILES:
        if file in adapter.files:
            return folders.tensors_in(adapter.fetch(file))
    raise ElocuteError(f"{adapter.name} has no {_WEIGHTS_FILES[0]}; copy it there")


def _base_of(adapter: ModelPath, config: Settings) -> ModelPath:
    name = config.get(_BASE_KEY, str, "")
    cure = f"set {_BASE_KEY} in its {CONFIG_FILE} to that model's folder or hub name"
    if not name:
        raise ElocuteError(f"{adapter.name} does not name the model that it adapts; {cure}")
    # A relative path starts where the training ran, which is often above the adapter.
    here = adapter.path.absolute()
    starts = [Path(), here, *here.parents]
    places = (start / expand_home(name) for start in starts)
    folder = next((x for x in places if (x / folders.CONFIG_FILE).is_file()), None)
    base = ModelPath(name, folder or Path(name), language=adapter.language)
    if not folder:
        revision = config.get("revision", str, "")
        if cached := _IN_HUB_CACHE.fullmatch(name):  # on the machine that trained it
            name, revision = cached[1].replace("--", "/"), cached[2]
        try:
            base = dataclasses.replace(base, name=f"{name}@{revision}".removesuffix("@")).on_hub()
        except ElocuteError as error:
            raise ElocuteError(f"{adapter.name} adapts {error}. If it has moved, {cure}") from None
    if not base.model_type:
        raise ElocuteError(
            f"{adapter.name} adapts {name}, which is no whole model that transformers saved; {cure}"
        )
    return base


def _has_tokenizer(model: ModelPath) -> bool:
    return any(file in model.files for file in folders.VOCABULARY_FILES)


def _architecture(config: Mapping[str, Any], name: str) -> str | None:
    settings = Settings(config, name)
    stated = settings.section("auto_mapping").get("base_model_class", str, "")
    return _CLASS_ENDINGS.get(settings.get("task_type", str, ""), stated) or None


def _merged_config(
    adapter: ModelPath, base: ModelPath, lora: Lora, config: Mapping[str, Any]
) -> dict[str, Any]:
    """PEFT saves no config of the model, which a new head or new tokens have changed."""
    has_own = folders.CONFIG_FILE in adapter.files and "model_type" in adapter.config
    merged = dict(adapter.config if has_own else base.config)
    if has_own:  # it tells how the base was held in training, and not how it is stored
        merged.pop("quantization_config", None)
    if lora.vocabulary_size:
        merged["vocab_size"] = lora.vocabulary_size
    biases = (x for name, x in lora.whole.items() if _TASK_HEAD.match(name) and x.dim() == 1)
    sizes = set(map(len, biases))
    if sizes and (architecture := _architecture(config, adapter.name)):
        is_same_task = has_own or str(merged.get("architectures")).count(architecture) > 0
        labels = merged.get("id2label")
        if not is_same_task or (isinstance(labels, dict) and len(labels) not in sizes):
            merged = {key: value for key, value in merged.items() if key not in _LABEL_KEYS}
        merged["architectures"] = [architecture]
    return merged


def _describe_merged(
    folder: Path, adapter: ModelPath, base: ModelPath, config: Mapping[str, Any]
) -> None:
    """Fills a folder with the base's small files, or those that were saved with the adapter."""
    files = {name: base.path / name for name in folders.descriptive_files(base.files)}
    own = {name: adapter.path / name for name in folders.descriptive_files(adapter.files)}
    # A tokenizer's files go together.
    without_tokenizer = files if _has_tokenizer(adapter) else own
    for name in folders.TOKENIZER_FILES:
        without_tokenizer.pop(name, None)
    files |= own
    note_reads(files.values)
    folder.mkdir()
    for name in files.keys() - {folders.CONFIG_FILE, CONFIG_FILE, CARD_FILE}:
        (folder / name).symlink_to(files[name].absolute())
    (folder / folders.CONFIG_FILE).write_text(json.dumps(config))


def _is_copy(tensors: Tensors, of: Tensors) -> bool:
    shared = [(x.float(), of[name].float()) for name, x in tensors.items() if name in of]
    return bool(shared) and all(
        x.shape == y.shape and (x - y).norm() <= _ROUNDING * y.norm() for x, y in shared
    )


class _MergedModel(ModelPath):
    """Looks to an importer like a folder that the merged model was saved in."""

    def __init__(self, folder: Path, adapter: ModelPath, base: ModelPath, lora: Lora) -> None:
        name = f"{adapter.name} (on {base.name})"
        super().__init__(name, folder, language=adapter.language, settings=adapter.settings)
        self._adapter, self._base, self._lora = adapter, base, lora
        self.files = [x for x in base.files if x not in (CONFIG_FILE, *_WEIGHTS_FILES)]
        self.changed: set[str] = set()

    def fetch(self, file: str) -> Path:
        return self._base.fetch(file)

    def read_tensors(self, *overlays: str) -> Tensors:
        original = self._base.read_tensors(*overlays)
        kept = original
        if any(map(_TASK_HEAD.match, self._lora.whole)):  # it takes the place of the base's head
            kept = {name: x for name, x in original.items() if not _ANY_HEAD.match(name)}
        tensors, self.changed = self._lora.merged_into(kept, str(self._base.model_type))
        self._check_tokenizer(original)
        self._check_weights_beside(original, tensors)
        return tensors

    def _check_tokenizer(self, original: Tensors) -> None:
        old, new = original.get("lm_head.bias"), self._lora.whole.get("lm_head.bias")
        is_resized = old is not None and new is not None and old.shape != new.shape
        if is_resized and not _has_tokenizer(self._adapter):
            raise ElocuteError(
                f"{self._adapter.name} has a head for another vocabulary than {self._base.name}'s; "
                "save its processor beside it"
            )

    def _check_weights_beside(self, original: Tensors, merged: Tensors) -> None:
        """People keep the base, or the merged model, in the adapter's folder. Neither is needed."""
        adapter = self._adapter
        if not adapter.model_type or adapter.path.samefile(self._base.path):
            return
        beside = adapter.read_tensors()
        if not (_is_copy(beside, original) or _is_copy(beside, merged)):
            raise ElocuteError(
                f"{adapter.name} holds an adapter of {self._base.name}, and the weights of another "
                "model; move one of the two to a folder of its own"
            )
