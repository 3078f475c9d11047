"""Pretraining as the engine sees it."""

import contextlib
from collections.abc import Generator
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor, nn

from elocute.config.task import TaskConfig
from elocute.data.sampler import text_sampler
from elocute.data.splitting import expect_some
from elocute.data.text.masking import RowMaker
from elocute.data.text.rows import NO_LABEL, Packed, Row, pack
from elocute.data.text.sources import TextFile, lines_of, text_files
from elocute.data.text.store import TextCorpus
from elocute.data.text.wordpiece import VOCABULARY_FILE, Vocabulary, read_vocabulary
from elocute.data.workers import map_in_workers
from elocute.engine.task import Evaluation, Term
from elocute.errors import ElocuteError
from elocute.messages import log
from elocute.models.language import rows_of
from elocute.parallel.share import WHOLE, Share
from elocute.tasks.pretrain import evaluation
from elocute.tasks.pretrain.model import MaskedLanguageModel
from elocute.tasks.setting import Setting
from elocute.tasks.text import TextTask, write_vocabulary
from elocute.weights.source import Source

_TIED = "bert.embeddings.words.weight"


def _files(config: TaskConfig) -> tuple[list[TextFile], list[TextFile]]:
    """A validation file is left out of a training folder that holds it."""
    train = text_files(config.data.training_paths())
    valid = text_files(config.data.valid)
    held_out = {file.path for file in valid}
    return [file for file in train if file.path not in held_out] or train, valid


def _vocabulary(config: TaskConfig, folder: Path) -> Vocabulary:
    return read_vocabulary(folder / VOCABULARY_FILE, config.tokenizer.lowercase)


def _corpora(config: TaskConfig, vocabulary: Vocabulary) -> tuple[TextCorpus, TextCorpus]:
    train, valid = _files(config)
    corpus = TextCorpus(train, config, vocabulary)
    if valid:
        return corpus, TextCorpus(valid, config, vocabulary)
    return corpus.split(config.data.valid_share)


def _check(config: TaskConfig) -> None:
    bert = config.model.bert
    task = config.pretrain.sentence_task
    if config.data.max_length > bert.max_positions:
        raise ElocuteError(
            f"data.max_length is {config.data.max_length}, but the model has {bert.max_positions} "
            "positions; lower it"
        )
    if bert.types < (needed := {"none": 1, "next_sentence": 2, "reorder": 4}[task]):
        raise ElocuteError(f"pretrain.sentence_task={task} needs model.bert.types={needed} or more")


class PretrainingTask(TextTask):
    model: MaskedLanguageModel

    def __init__(self, setting: Setting) -> None:
        self._setting = setting
        config = setting.config
        source = setting.source
        _check(config)
        if setting.is_new:
            write_vocabulary(
                setting, lambda: (x for file in _files(config)[0] for x in lines_of(file))
            )
        vocabulary = _vocabulary(config, setting.folder)
        self._train, self._valid = _corpora(config, vocabulary)
        log.info("Training on %s; validating on %s.", self._train, self._valid or "nothing")
        if setting.is_new:
            evaluation.write_token_counts(self._train, vocabulary, setting.folder)
        self.model = model = self.blank_model(config, setting.folder)
        if setting.is_new and model.token_head is not None and model.unigram is not None:
            model.token_head.bias.data[: len(vocabulary)] = model.unigram - model.unigram.min()
        if source:
            source.fill(model, replaceable="sentence_head")
        model.to(setting.device)

        self._maker = RowMaker(self._train, config, model.vocabulary)
        self._lengths = self._train.column("length")
        self._sampler = text_sampler(config.data, self._lengths, setting.seed)
        self.steps_per_epoch = self._sampler.steps_per_epoch
        self.can_validate = len(self._valid) > 0
        self.fingerprint = self._train.fingerprint() + self._valid.fingerprint()
        self.metrics = dict(evaluation.METRICS)
        if config.pretrain.sentence_task == "none":
            del self.metrics["sentence_accuracy"]
        self._is_first_stage = self._is_last_stage = True

    @staticmethod
    def inherited(config: TaskConfig, source: Source) -> dict[str, Any]:
        if not any(name.startswith("bert.") for name in source.weights):
            raise ElocuteError(f"model.init: {source.name} is not a BERT")
        return source.settings | {"model.bert.token_head": True}

    @staticmethod
    def blank_model(config: TaskConfig, folder: Path) -> MaskedLanguageModel:
        vocabulary = _vocabulary(config, folder)
        model = MaskedLanguageModel(config, vocabulary)
        model.unigram = evaluation.unigram_model(folder, len(vocabulary))
        return model

    @staticmethod
    def scored_data(model: MaskedLanguageModel, paths: list[Path]) -> TextCorpus:
        if paths := model.config.data.scored_paths(paths):
            return TextCorpus(text_files(paths), model.config, model.vocabulary)
        return expect_some(_corpora(model.config, model.vocabulary)[1])

    @staticmethod
    def score(model: MaskedLanguageModel, data: TextCorpus, share: Share = WHOLE) -> Evaluation:
        return evaluation.evaluate(model, model.unigram, data, share)

    def _rows(self, job: tuple[int, np.ndarray]) -> list[Row]:
        own = self._setting.share.of(job[1]).tolist()
        return [self._maker.row(self._setting.seed, job[0], index) for index in own]

    def batches(self, first_step: int) -> Generator[list[Row], None, None]:
        jobs = self._sampler.batches(first_step)
        setting = self._setting
        loaded = map_in_workers(self._rows, jobs, setting.config.data.workers, setting.device)
        with contextlib.closing(loaded):
            yield from loaded

    def hardest_batches(self) -> list[list[Row]]:
        longest = self._sampler.heaviest(self._lengths)[:: self._setting.share.count]
        return [[self._maker.row(0, 0, index) for index in longest.tolist()]]

    def terms(self, batch: list[Row]) -> dict[str, Term]:
        terms = {"mlm": Term(1.0, sum(len(row.places) for row in batch))}
        if self._setting.config.pretrain.sentence_task != "none":
            terms["sentence"] = Term(1.0, sum(row.label != NO_LABEL for row in batch))
        return terms

    def _packed(self, piece: list[Row]) -> Packed:
        device = self._setting.device
        return pack(piece, few_shapes=device.type == "xla").to(device)

    def _sums(self, packed: Packed, outputs: Tensor) -> dict[str, Tensor]:
        heads = evaluation.head_logits(self.model, packed, outputs)
        return {name: evaluation.summed_loss(*pair) for name, pair in heads.items()}

    def loss_sums(self, piece: list[Row]) -> dict[str, Tensor]:
        packed = self._packed(piece)
        return self._sums(packed, self.model.wanted_outputs(packed))

    def validate(self, model: Any, share: Share) -> Evaluation:
        return self.score(model, self._valid, share)

    def keep_stage(self, index: int, count: int) -> list[str]:
        model: Any = self.model
        bert = model.bert
        names = list(model.bert.layers)
        if len(names) < count or bert.order != sorted(bert.order, key=int):
            raise ElocuteError(
                f"parallel.pp ({count}) needs that many distinct layers, and no repeated block"
            )
        own = np.array_split(names, count)[index].tolist()
        bert.layers = nn.ModuleDict({name: bert.layers[name] for name in own})
        bert.order = [name for name in bert.order if name in own]
        self._is_first_stage = index == 0
        self._is_last_stage = index == count - 1
        is_tied = bert.config.tied and (self._is_first_stage or self._is_last_stage)
        if not self._is_first_stage:
            words = bert.embeddings.words if is_tied else None
            bert.embeddings = nn.Module()
            bert.embeddings.words = words
        if not self._is_last_stage:
            bert.final_norm = nn.Identity()
            bert.pooler = None
            model.token_head = model.sentence_head = model.answer_head = model.classifier = None
        return [_TIED] if is_tied else []

    def stage_shape(self, piece: list[Row]) -> tuple[int, int]:
        return int(self.work(piece)), self._setting.config.model.bert.width

    def stage_forward(self, piece: list[Row], x: Tensor) -> Tensor | dict[str, Tensor]:
        bert = self.model.bert
        packed = self._packed(piece)
        if self._is_first_stage:
            x = bert.embeddings(packed.ids, packed.types, packed.positions)
        if not self._is_last_stage:
            return bert.transform(x, rows_of(packed))
        return self._sums(packed, bert.transform(x, rows_of(packed), packed.wanted))
