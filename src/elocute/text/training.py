"""The part of a task that is the same for any batch of rows."""

from collections.abc import Generator, Iterable, Mapping
from hashlib import sha256
from typing import Any, Generic, TypeVar

import numpy as np
from torch import nn

from elocute.data.loader.sampler import hardest_shares, plain_sampler
from elocute.importers.source import Source
from elocute.io.writing import write_atomically
from elocute.nn.static_shapes import chip_count, needs_static_shapes
from elocute.runtime.errors import ElocuteError
from elocute.runtime.messages import log
from elocute.runtime.shard import Shard
from elocute.scoring.evaluation import Evaluation
from elocute.task.loss_terms import ExtraTerms
from elocute.task.training import Context, Task, split_round_robin
from elocute.text.bert.encoder import COLUMN_WISE, ROW_WISE
from elocute.text.bert.model import BertModel
from elocute.text.config import TextTaskConfig
from elocute.text.data.rows import Row, TokenBatch, pack, pad_statically
from elocute.text.data.vocabulary import RULES_FILE, VOCABULARY_FILE
from elocute.text.data.wordpiece import TOKENIZER_FILE, read_vocabulary, train_vocabulary
from elocute.text.model import TextModel

_MOST_UNKNOWN = 0.1
Model = TypeVar("Model", bound=TextModel)


def warn_if_untrained(source: Source | None) -> None:
    if not source:
        log.warning(
            "the model starts from random weights, and will need very much data; to start from a "
            "pretrained one, add model.init=distilbert/distilbert-base-cased or the like"
        )


def warn_of_unknown_words(unknown: int, tokens: int) -> None:
    if unknown > _MOST_UNKNOWN * tokens:
        log.warning(
            "%s of the training text's tokens are unknown to the vocabulary; check the language, "
            "the files' format and tokenizer.lowercase",
            f"{unknown / tokens:.0%}",
        )


class TextTask(Task[list[Row]], Generic[Model]):
    model: Model
    work_unit = "tokens"
    _valid: Any  # the examples that the config's `evaluate` takes

    def __init__(self, config: TextTaskConfig, context: Context) -> None:
        self.config = config
        self.context = context

    def vocabulary_files(self, source: Source | None, texts: Iterable[str]) -> Mapping[str, bytes]:
        """Those of `model.init`, of `tokenizer.path`, or of a vocabulary trained on the texts."""
        config = self.config.tokenizer
        given = read_vocabulary(config.path, config.lowercase) if config.path else None
        if source and source.files.keys() & {VOCABULARY_FILE, TOKENIZER_FILE}:
            if given and given.to_bytes() != source.files.get(VOCABULARY_FILE):
                raise ElocuteError(
                    f"{config.path} is not the vocabulary of {source.name}; use its own"
                )
            return source.files
        if given:
            return given.files()
        if source:
            raise ElocuteError(
                f"{source.name} has no {VOCABULARY_FILE}; give its own as tokenizer.path"
            )
        may_grow = "tokenizer.vocab_size" not in self.context.users_keys
        return train_vocabulary(texts, config.vocab_size, config.lowercase, may_grow).files()

    def write_vocabulary(self, source: Source | None, texts: Iterable[str]) -> None:
        files = self.vocabulary_files(source, texts)
        for name in (RULES_FILE, TOKENIZER_FILE, VOCABULARY_FILE):
            path = self.context.folder / name
            path.unlink(missing_ok=True)
            if name in files:
                write_atomically(path, files[name])

    def setup(self, model: Model) -> None:
        self.model = model
        self.extra_terms = ExtraTerms(self.config.loss_terms, model)

    def collate(self, rows: list[Row]) -> TokenBatch:
        device = self.context.device
        if needs_static_shapes(device):
            return pad_statically(rows, device, chip_count(device))
        return pack(rows, device)

    def split(self, batch: list[Row], count: int) -> list[list[Row]]:
        return split_round_robin(batch, count)

    def names(self, batch: list[Row]) -> list[str]:
        return [row.name for row in batch]

    def work(self, batch: list[Row]) -> float:
        return sum(len(row.ids) for row in batch)

    def validate(self, model: Model, shard: Shard) -> Evaluation:
        return self.config.evaluate(model, self._valid, shard)

    def blocks(self) -> list[nn.Module]:
        return list(self.model.bert.layers.values()) if isinstance(self.model, BertModel) else []

    def tensor_parallel_plan(self, size: int) -> dict[str, str] | None:
        if not isinstance(self.model, BertModel) or self.model.bert.config.is_mobile:
            return None
        config = self.model.bert.config
        if config.heads % size or config.inner_width % size:
            raise ElocuteError(
                f"parallel.tp ({size}) must divide the heads ({config.heads}) and the "
                "feed-forward width"
            )
        return dict.fromkeys(COLUMN_WISE, "column") | dict.fromkeys(ROW_WISE, "row")


class FineTuningTask(TextTask[Model]):
    """Its rows are made once, and held in memory."""

    _train: list[Any]

    def set_rows(self, rows: list[Row], unit: str, contents: list[Any]) -> None:
        """`rows` are made of `_train`. `contents` is what the fingerprint covers."""
        train, valid = len(self._train), len(self._valid)
        log.info("Training on %s %s; validating on %s.", f"{train:,}", unit, f"{valid:,}")
        self.can_validate = valid > 0
        self.fingerprint = sha256(ascii(contents).encode()).hexdigest()
        self._rows = rows
        self._lengths = np.array([len(row.ids) for row in rows])
        if isinstance(self.model, BertModel):  # the word model leaves rare words out on purpose
            unknown = sum(int((row.ids == self.model.vocabulary.unknown).sum()) for row in rows)
            warn_of_unknown_words(unknown, int(self._lengths.sum()))
        self._sampler = plain_sampler(self.config.data, self._lengths, self.context.seed)
        self.steps_per_epoch = self._sampler.steps_per_epoch

    def batches(self, first_step: int) -> Generator[list[Row], None, None]:
        for _, indices in self._sampler.batches(first_step):
            yield [self._rows[index] for index in self.context.shard.of(indices)]

    def hardest_batches(self) -> list[list[Row]]:
        shares = hardest_shares(self._sampler, self._lengths, self.context.shard.count)
        return [[self._rows[index] for index in share] for share in shares]
