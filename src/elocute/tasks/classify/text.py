"""Classifying text."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from elocute.config.task import TaskConfig
from elocute.data.sampler import text_batches, text_sampler
from elocute.data.splitting import expect_some, held_out
from elocute.data.text.labelled import LabelledText, read_labelled
from elocute.data.text.rows import Row, pack, plain_row
from elocute.data.text.wordpiece import VOCABULARY_FILE, read_tokens, read_vocabulary
from elocute.data.text.words import WordVocabulary
from elocute.engine.task import Evaluation, Term
from elocute.errors import ElocuteError
from elocute.files import write_atomically
from elocute.messages import log
from elocute.models.classifiers import BertClassifierModel, WordModel
from elocute.parallel.share import WHOLE, Share
from elocute.tasks.classify import classes, evaluation
from elocute.tasks.setting import Setting
from elocute.tasks.text import TextTask, warn_of_unknown_words, write_vocabulary
from elocute.weights.source import Source


@torch.no_grad()
def _logits(model: Any, texts: Sequence[str], share: Share) -> Iterator[tuple[np.ndarray, Tensor]]:
    for indices in share.of(text_batches(len(texts), model.config.data.valid_batch_size)):
        rows = [plain_row("", model.vocabulary.row(texts[i], model.max_length)) for i in indices]
        yield indices, model.packed_logits(pack(rows).to(model.device))


class _Classifying:
    labels: list[str]

    def classify(self, texts: Iterable[str]) -> list[classes.Prediction]:
        """Each text's `label`, and the `scores` of all the classes."""
        if isinstance(texts, str):
            raise TypeError("give a list of texts, as [text]")
        found = _logits(self, list(texts), WHOLE)
        return [x for _, logits in found for x in classes.predictions(logits, self.labels)]


class WordClassifier(WordModel, _Classifying):
    pass


class BertClassifier(BertClassifierModel, _Classifying):
    pass


TextClassifier = WordClassifier | BertClassifier


def _read(config: TaskConfig) -> tuple[list[LabelledText], list[LabelledText]]:
    texts = read_labelled(config.data.training_paths(), config.classify)
    if config.data.valid:
        return texts, read_labelled(config.data.valid, config.classify)
    chosen = held_out(np.zeros(len(texts)), config.data.valid_share)
    return [texts[i] for i in np.flatnonzero(~chosen)], [texts[i] for i in np.flatnonzero(chosen)]


def _write_vocabulary(setting: Setting, texts: list[str]) -> None:
    own = setting.config.tokenizer
    is_bert = setting.config.kind == "bert"
    if own.path and not is_bert:
        raise ElocuteError("tokenizer.path is for a BERT; the word model counts its own words")
    if is_bert or setting.source:
        write_vocabulary(setting, lambda: texts)
    else:
        counted = WordVocabulary.of_commonest(texts, own.vocab_size, own.lowercase)
        write_atomically(setting.folder / VOCABULARY_FILE, counted.to_bytes())


class TextClassificationTask(TextTask):
    metrics = evaluation.METRICS
    model: TextClassifier

    def __init__(self, setting: Setting) -> None:
        self._setting = setting
        config = setting.config
        train, self._valid = _read(config)
        log.info(
            "Training on %s texts; validating on %s.",
            *(f"{len(x):,}" for x in (train, self._valid)),
        )
        if setting.is_new:
            classes.write_labels(
                setting, (x.label for x in (train if config.data.valid else train + self._valid))
            )
            _write_vocabulary(setting, [x.text for x in train])
        self.model = model = self.blank_model(config, setting.folder)
        classes.check_labels((x[1:] for x in train + self._valid), model.labels)
        classes.start_from_source(setting, model, model.labels)
        model.to(setting.device)

        ids = {label: id_ for id_, label in enumerate(model.labels)}
        self._rows = [
            plain_row(origin, model.vocabulary.row(text, model.max_length), ids[label])
            for text, label, origin in train
        ]
        self._lengths = np.array([len(row.ids) for row in self._rows])
        if config.kind == "bert":  # the word model leaves rare words out on purpose
            unknown = sum(int((row.ids == model.vocabulary.unknown).sum()) for row in self._rows)
            warn_of_unknown_words(unknown, int(self._lengths.sum()))
        if cut := int((self._lengths == model.max_length).sum()):
            log.warning(
                "%s text(s) reach data.max_length (%d), and are cut there",
                f"{cut:,}",
                model.max_length,
            )
        self._loss = classes.ClassLoss(setting, model.labels, [x.label for x in train])
        self._sampler = text_sampler(config.data, self._lengths, setting.seed)
        self.steps_per_epoch = self._sampler.steps_per_epoch
        self.can_validate = bool(self._valid)
        self.fingerprint = sha256(ascii([x[:2] for x in train + self._valid]).encode()).hexdigest()

    @staticmethod
    def inherited(config: TaskConfig, source: Source) -> dict[str, Any]:
        if source.listens:
            raise ElocuteError(f"model.init: {source.name} is a speech model; use audio-classifier")
        return source.settings | {
            "classify.model": "words" if "words.weight" in source.weights else "bert"
        }

    @staticmethod
    def blank_model(config: TaskConfig, folder: Path) -> TextClassifier:
        labels = classes.saved_labels(folder)
        file = folder / VOCABULARY_FILE
        lowercase = config.tokenizer.lowercase
        model = (
            BertClassifier(config, read_vocabulary(file, lowercase), len(labels))
            if config.kind == "bert"
            else WordClassifier(config, WordVocabulary(read_tokens(file), lowercase), len(labels))
        )
        model.labels = labels
        return model

    @staticmethod
    def scored_data(model: TextClassifier, paths: list[Path]) -> list[LabelledText]:
        config = model.config
        paths = config.data.scored_paths(paths)
        texts = read_labelled(paths, config.classify) if paths else expect_some(_read(config)[1])
        classes.check_labels((x[1:] for x in texts), model.labels)
        return texts

    @staticmethod
    def score(model: TextClassifier, data: list[LabelledText], share: Share = WHOLE) -> Evaluation:
        examples = [(origin, text, label) for text, label, origin in data]
        scored = _logits(model, [x.text for x in data], share)
        return evaluation.evaluate(model.labels, examples, scored, share)

    def batches(self, first_step: int) -> Generator[list[Row], None, None]:
        for _, indices in self._sampler.batches(first_step):
            yield [self._rows[index] for index in self._setting.share.of(indices)]

    def hardest_batches(self) -> list[list[Row]]:
        longest = self._sampler.heaviest(self._lengths)[:: self._setting.share.count]
        return [[self._rows[index] for index in longest]]

    def terms(self, batch: list[Row]) -> dict[str, Term]:
        return {"class": Term(1.0, len(batch))}

    def loss_sums(self, piece: list[Row]) -> dict[str, Tensor]:
        device = self._setting.device
        packed = pack(piece, few_shapes=device.type == "xla").to(device)
        return {"class": self._loss(self.model.packed_logits(packed), packed.labels)}

    def validate(self, model: Any, share: Share) -> Evaluation:
        return self.score(model, self._valid, share)
