"""A masked language model as it is trained."""

import contextlib
import functools
import math
from collections.abc import Generator
from typing import Any

import numpy as np
from torch import Tensor, nn

from elocute.data.loader.sampler import hardest_shares, plain_sampler
from elocute.importers.source import Source
from elocute.runtime.errors import ElocuteError
from elocute.runtime.messages import log
from elocute.runtime.workers import map_in_workers
from elocute.task.training import Context, Term
from elocute.text.bert.names import WORDS
from elocute.text.data.rows import NO_LABEL, Row, TokenBatch
from elocute.text.data.sources import lines_of
from elocute.text.pretraining import evaluation
from elocute.text.pretraining.config import PretrainingConfig
from elocute.text.pretraining.corpus import TextCorpus
from elocute.text.pretraining.masking import RowMaker
from elocute.text.pretraining.model import MaskedLanguageModel, save_token_counts
from elocute.text.training import TextTask, warn_of_unknown_words

_COUNTED_ROWS = 200_000


def _check(config: PretrainingConfig) -> None:
    bert = config.model.bert
    task = config.pretrain.sentence_task
    if config.data.max_length > bert.max_positions:
        raise ElocuteError(
            f"data.max_length is {config.data.max_length}, but the model has {bert.max_positions} "
            "positions; lower it"
        )
    if bert.types < (needed := {"none": 1, "next_sentence": 2, "reorder": 4}[task]):
        raise ElocuteError(f"pretrain.sentence_task={task} needs model.bert.types={needed} or more")


class PretrainingTask(TextTask[MaskedLanguageModel]):
    config: PretrainingConfig

    def __init__(self, config: PretrainingConfig, context: Context) -> None:
        _check(config)
        super().__init__(config, context)
        self._has_sentence_task = config.pretrain.sentence_task != "none"
        self.metrics = {"mlm_loss": "min", "mlm_accuracy": "max", "loss": "min"}
        if self._has_sentence_task:
            self.metrics = {**self.metrics, "sentence_accuracy": "max"}
        self._is_first_stage = self._is_last_stage = True

    @functools.cached_property
    def _corpora(self) -> tuple[TextCorpus, TextCorpus]:
        """They are stored as token ids, so `prepare` must have written the vocabulary."""
        return self.config.train_and_valid(self.config.saved_vocabulary(self.context.folder))

    def prepare(self, source: Source | None) -> None:
        files, _ = self.config.corpus_files()
        lines = (line for file in files for line in lines_of(file))
        self.write_vocabulary(source, lines)
        corpus, _ = self._corpora
        vocabulary = corpus.vocabulary
        counts = np.zeros(len(vocabulary), np.int64)
        for index in range(0, len(corpus), math.ceil(len(corpus) / _COUNTED_ROWS)):
            np.add.at(counts, corpus[index].tokens["id"], 1)
        warn_of_unknown_words(int(counts[vocabulary.unknown]), int(counts.sum()))
        save_token_counts(counts, self.context.folder)

    def setup(self, model: MaskedLanguageModel) -> None:
        super().setup(model)
        train, self._valid = self._corpora
        log.info("Training on %s; validating on %s.", train, self._valid or "nothing")
        self._maker = RowMaker(train)
        self._lengths = train.column("length")
        self._sampler = plain_sampler(self.config.data, self._lengths, self.context.seed)
        self.steps_per_epoch = self._sampler.steps_per_epoch
        self.can_validate = len(self._valid) > 0
        self.fingerprint = train.fingerprint() + self._valid.fingerprint()

    def initialize(self, source: Source | None) -> None:
        model = self.model
        if model.token_head is not None and model.unigram is not None:
            model.token_head.bias.data[: len(model.unigram)] = model.unigram - model.unigram.min()
        if source:
            source.fill(model, replaceable="sentence_head")

    def _rows(self, job: tuple[int, np.ndarray]) -> list[Row]:
        epoch, indices = job
        in_shard = self.context.shard.of(indices).tolist()
        return [self._maker.row(self.context.seed, epoch, index) for index in in_shard]

    def batches(self, first_step: int) -> Generator[list[Row], None, None]:
        jobs = self._sampler.batches(first_step)
        loaded = map_in_workers(self._rows, jobs, self.config.data.workers, self.context.device)
        with contextlib.closing(loaded):
            yield from loaded

    def hardest_batches(self) -> list[list[Row]]:
        shares = hardest_shares(self._sampler, self._lengths, self.context.shard.count)
        return [[self._maker.row(0, 0, index) for index in share] for share in shares]

    def terms(self, batch: list[Row]) -> dict[str, Term]:
        terms = {"mlm": Term(1.0, sum(len(row.target_positions) for row in batch))}
        if self._has_sentence_task:
            terms["sentence"] = Term(1.0, sum(row.label != NO_LABEL for row in batch))
        return self.extra_terms.added_to(terms, len(batch))

    def _sums(self, rows: list[Row], batch: TokenBatch, outputs: Tensor) -> dict[str, Tensor]:
        heads = evaluation.head_logits(self.model, batch, outputs, self._has_sentence_task)
        sums = {name: evaluation.summed_loss(*predicted) for name, predicted in heads.items()}
        if not self.config.loss_terms:  # the slices below would give XLA more shapes to compile
            return sums
        masked = sum(len(row.target_positions) for row in rows)
        return sums | self.extra_terms.sums(
            rows,
            first_tokens=outputs[len(batch.targets) :][: len(rows)],
            token_logits=heads["mlm"][0][:masked],
            token_targets=batch.targets[:masked],
        )

    def loss_sums(self, micro_batch: list[Row]) -> dict[str, Tensor]:
        batch = self.collate(micro_batch)
        return self._sums(micro_batch, batch, self.model.selected_outputs(batch))

    def keep_stage(self, index: int, count: int) -> list[str]:
        """Drops all but stage `index` of a pipeline. Returns the weights that stages share."""
        model: Any = self.model
        if self.config.loss_terms:
            raise ElocuteError("a pipeline cannot run loss_terms; use parallel.fsdp")
        bert = model.bert
        names = list(bert.layers)
        if len(names) < count or bert.order != sorted(bert.order, key=int):
            raise ElocuteError(
                f"parallel.pp ({count}) needs that many distinct layers, and no repeated block"
            )
        kept = np.array_split(names, count)[index].tolist()
        bert.layers = nn.ModuleDict({name: bert.layers[name] for name in kept})
        bert.order = [name for name in bert.order if name in kept]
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
        return [WORDS] if is_tied else []

    def stage_shape(self, micro_batch: list[Row]) -> tuple[int, int]:
        return int(self.work(micro_batch)), self.config.model.bert.width

    def stage_forward(self, micro_batch: list[Row], x: Tensor) -> Tensor | dict[str, Tensor]:
        bert = self.model.bert
        batch = self.collate(micro_batch)
        if self._is_first_stage:
            x = bert.embeddings(batch.ids, batch.types, batch.positions)
        if not self._is_last_stage:
            return bert.transform(x, batch.layout)
        return self._sums(micro_batch, batch, bert.transform(x, batch.layout, batch.selected))
