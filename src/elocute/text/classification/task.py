"""A text classifier as it is trained."""

from collections.abc import Generator
from hashlib import sha256

import numpy as np
from torch import Tensor

from elocute.classification import classes
from elocute.classification.evaluation import METRICS
from elocute.classification.loss import ClassLoss
from elocute.data.sampler import hardest_shares, plain_sampler
from elocute.data.text.rows import Row, plain_row
from elocute.importers.source import Source
from elocute.messages import log
from elocute.shard import Shard
from elocute.task.evaluation import Evaluation
from elocute.task.training import Context, Term
from elocute.text.classification.base import TextClassifier
from elocute.text.classification.config import TextClassificationConfig
from elocute.text.training import TextTask
from elocute.text.vocabulary import warn_of_unknown_words


class TextClassificationTask(TextTask):
    config: TextClassificationConfig
    model: TextClassifier
    metrics = METRICS

    def __init__(self, config: TextClassificationConfig, context: Context) -> None:
        super().__init__(config, context)
        self._train, self._valid = config.train_and_valid()
        log.info(
            "Training on %s texts; validating on %s.",
            f"{len(self._train):,}",
            f"{len(self._valid):,}",
        )
        self.can_validate = bool(self._valid)
        pairs = [(x.text, x.label) for x in self._train + self._valid]
        self.fingerprint = sha256(ascii(pairs).encode()).hexdigest()

    def prepare(self, source: Source | None) -> None:
        config = self.config
        folder = self.context.folder
        seen = self._train if config.data.valid else self._train + self._valid
        classes.write_labels(config.classify, folder, (x.label for x in seen))
        config.model.write_vocabulary(
            config.tokenizer, self.context, source, [x.text for x in self._train]
        )

    def setup(self, model: TextClassifier) -> None:
        super().setup(model)
        classes.check_labels(((x.label, x.origin) for x in self._train + self._valid), model.labels)
        ids = {label: id_ for id_, label in enumerate(model.labels)}
        self._rows = [
            plain_row(x.origin, model.vocabulary.row(x.text, model.max_length), ids[x.label])
            for x in self._train
        ]
        self._lengths = np.array([len(row.ids) for row in self._rows])
        if not model.expects_unknown_words:
            unknown = sum(int((row.ids == model.vocabulary.unknown).sum()) for row in self._rows)
            warn_of_unknown_words(unknown, int(self._lengths.sum()))
        if cut := int((self._lengths == model.max_length).sum()):
            message = "%s text(s) reach data.max_length (%d), and are cut there"
            log.warning(message, f"{cut:,}", model.max_length)
        seen = [x.label for x in self._train]
        self._loss = ClassLoss(self.config.classify, model.labels, seen, self.context.device)
        self._sampler = plain_sampler(self.config.data, self._lengths, self.context.seed)
        self.steps_per_epoch = self._sampler.steps_per_epoch

    def initialize(self, source: Source | None) -> None:
        if source:
            classes.start_from_source(source, self.model, self.model.labels)

    def batches(self, first_step: int) -> Generator[list[Row], None, None]:
        for _, indices in self._sampler.batches(first_step):
            yield [self._rows[index] for index in self.context.shard.of(indices)]

    def hardest_batches(self) -> list[list[Row]]:
        shares = hardest_shares(self._sampler, self._lengths, self.context.shard.count)
        return [[self._rows[index] for index in share] for share in shares]

    def terms(self, batch: list[Row]) -> dict[str, Term]:
        return self.extra_terms.added_to({"class": Term(1.0, len(batch))}, len(batch))

    def loss_sums(self, micro_batch: list[Row]) -> dict[str, Tensor]:
        packed = self.packed(micro_batch)
        logits = self.model.packed_logits(packed)
        sums = {"class": self._loss(logits, packed.labels)}
        if not self.config.loss_terms:  # the slices below would give XLA more shapes to compile
            return sums
        count = len(micro_batch)
        return sums | self.extra_terms.sums(logits=logits[:count], labels=packed.labels[:count])

    def validate(self, model: TextClassifier, shard: Shard) -> Evaluation:
        return self.config.evaluate(model, self._valid, shard)
