"""A tagger as it is trained."""

import numpy as np
from torch import Tensor
from torch.nn import functional

from elocute.classification import classes
from elocute.importers.source import Source
from elocute.task.training import Context, Term
from elocute.text.data.rows import NO_LABEL, Row
from elocute.text.tagging.config import TaggerTaskConfig
from elocute.text.tagging.model import Tagger
from elocute.text.training import FineTuningTask, warn_if_untrained


def _tags_of(source: Source | None) -> list[str]:
    return source.labels if source and "tag_head.bias" in source.weights else []


class TaggingTask(FineTuningTask[Tagger]):
    config: TaggerTaskConfig

    def __init__(self, config: TaggerTaskConfig, context: Context) -> None:
        super().__init__(config, context)
        self._train, self._valid = config.train_and_valid()
        self.metrics = config.metrics

    def prepare(self, source: Source | None) -> None:
        warn_if_untrained(source)
        tags = self.config.tags_for(self._train + self._valid)
        if set(tags) <= set(_tags_of(source)) and "tag.labels" not in self.context.users_keys:
            tags = _tags_of(source)  # so that its head is kept
        classes.save_labels(tags, self.context.folder)
        self.write_vocabulary(source, (" ".join(text.words) for text in self._train))

    def setup(self, model: Tagger) -> None:
        super().setup(model)
        self.config.check_examples(model, self._train + self._valid)
        ids = {label: id_ for id_, label in enumerate(model.labels)}
        rows = []
        for owner, window, row in model.rows_of((x.words for x in self._train), overlap=0):
            text = self._train[owner]
            targets = np.array([ids[text.tags[word]] for word in window.owned])
            rows.append(row._replace(name=text.origin, targets=targets))
        self.set_rows(rows, "texts", [(x.words, x.tags) for x in self._train + self._valid])

    def initialize(self, source: Source | None) -> None:
        keeps_head = _tags_of(source) == self.model.labels
        if source:
            classes.start_from_source(source, self.model, keeps_head, "tag_head")
        if not keeps_head:
            targets = np.concatenate([row.targets for row in self._rows])
            counts = np.bincount(targets, minlength=len(self.model.labels)) + 1
            bias = self.model.tag_head.bias.data
            bias.copy_(bias.new_tensor(np.log(counts / counts.max())))

    def terms(self, batch: list[Row]) -> dict[str, Term]:
        words = sum(len(row.targets) for row in batch)
        return self.extra_terms.added_to({"tag": Term(1.0, words)}, len(batch))

    def loss_sums(self, micro_batch: list[Row]) -> dict[str, Tensor]:
        batch = self.collate(micro_batch)
        logits, tags = self.model.batch_logits(batch).float(), batch.targets
        loss = functional.cross_entropy(logits, tags, ignore_index=NO_LABEL, reduction="sum")
        return {"tag": loss} | self.extra_terms.sums(micro_batch, logits=logits, labels=tags)
