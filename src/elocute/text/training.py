"""The part of a task that is the same for any batch of rows."""

from collections.abc import Generator
from hashlib import sha256
from typing import Any

import numpy as np
from torch import nn

from elocute.data.loader.sampler import hardest_shares, plain_sampler
from elocute.nn.static_shapes import chip_count, needs_static_shapes
from elocute.runtime.errors import ElocuteError
from elocute.runtime.messages import log
from elocute.task.loss_terms import ExtraTerms
from elocute.task.training import Context, Task, dealt
from elocute.text.bert import COLUMN_WISE, ROW_WISE
from elocute.text.config import TextTaskConfig
from elocute.text.data.rows import Packed, Row, pack, pad_statically
from elocute.text.language import LanguageModel
from elocute.text.vocabulary import warn_of_unknown_words


class TextTask(Task[list[Row]]):
    work_unit = "tokens"

    def __init__(self, config: TextTaskConfig, context: Context) -> None:
        self.config = config
        self.context = context

    def setup(self, model: Any) -> None:
        self.model = model
        self.extra_terms = ExtraTerms(self.config.loss_terms, model)

    def packed(self, rows: list[Row]) -> Packed:
        device = self.context.device
        is_static = needs_static_shapes(device)
        return (pad_statically(rows, chip_count(device)) if is_static else pack(rows)).to(device)

    def split(self, batch: list[Row], count: int) -> list[list[Row]]:
        return dealt(batch, count)

    def names(self, batch: list[Row]) -> list[str]:
        return [row.name for row in batch]

    def work(self, batch: list[Row]) -> float:
        return sum(len(row.ids) for row in batch)

    def blocks(self) -> list[nn.Module]:
        has_bert = isinstance(self.model, LanguageModel)
        return list(self.model.bert.layers.values()) if has_bert else []

    def tensor_parallel_plan(self, size: int) -> dict[str, str] | None:
        if not isinstance(self.model, LanguageModel) or self.model.bert.config.is_mobile:
            return None
        config = self.model.bert.config
        if config.heads % size or config.inner_width % size:
            raise ElocuteError(
                f"parallel.tp ({size}) must divide the heads ({config.heads}) and the "
                "feed-forward width"
            )
        return dict.fromkeys(COLUMN_WISE, "column") | dict.fromkeys(ROW_WISE, "row")


class FineTuningTask(TextTask):
    """Its rows are made once, and held in memory."""

    def lay_out(
        self, rows: list[Row], unit: str, counts: tuple[int, int], identity: object
    ) -> None:
        """`counts` are of the examples for training and for validation; `identity` holds them."""
        log.info("Training on %s %s; validating on %s.", f"{counts[0]:,}", unit, f"{counts[1]:,}")
        self.can_validate = counts[1] > 0
        self.fingerprint = sha256(ascii(identity).encode()).hexdigest()
        self._rows = rows
        self._lengths = np.array([len(row.ids) for row in rows])
        if not getattr(self.model, "expects_unknown_words", False):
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
