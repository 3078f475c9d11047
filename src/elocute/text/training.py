"""The part of a task that is the same for any batch of rows."""

from typing import Any

from torch import nn

from elocute.data.text.rows import Packed, Row, pack, pad_statically
from elocute.errors import ElocuteError
from elocute.static_shapes import chip_count, needs_static_shapes
from elocute.task.loss_terms import ExtraTerms
from elocute.task.training import Context, Task, dealt
from elocute.text.bert import COLUMN_WISE, ROW_WISE
from elocute.text.config import TextTaskConfig
from elocute.text.language import LanguageModel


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
        if not isinstance(self.model, LanguageModel):
            return None
        config = self.model.bert.config
        if config.heads % size or (config.feed_forward_width or 4 * config.width) % size:
            raise ElocuteError(
                f"parallel.tp ({size}) must divide the heads ({config.heads}) and the "
                "feed-forward width"
            )
        return dict.fromkeys(COLUMN_WISE, "column") | dict.fromkeys(ROW_WISE, "row")
