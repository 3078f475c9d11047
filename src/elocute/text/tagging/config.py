"""The task `tag_text`: its config, and what the commands ask of it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, ClassVar

from elocute.classification.classes import check_distinct, check_labels, export_labels, saved_labels
from elocute.config.marks import FIXED
from elocute.config.section import Section, nested
from elocute.runtime.shard import Shard
from elocute.scoring.evaluation import Evaluation, Metrics
from elocute.text.config import FineTuningConfig
from elocute.text.data.tagged import TagColumns, TaggedText, read_tagged
from elocute.text.tagging import evaluation
from elocute.text.tagging.model import Tagger


class TaggerTaskConfig(FineTuningConfig):
    """What the tasks that tag words have in common."""

    model_class: ClassVar[type[Tagger]] = Tagger
    metrics: ClassVar[Metrics] = evaluation.METRICS
    rate_factor = 3.0  # 5e-5 for a base model, as is usual for tagging

    def tags_for(self, texts: Sequence[TaggedText]) -> list[str]:
        """Those of a new model for these texts."""
        return sorted({tag for text in texts for tag in text.tags})

    def evaluate(self, model: Tagger, texts: Sequence[TaggedText], shard: Shard) -> Evaluation:
        return evaluation.evaluate(model, texts, self.data.valid_batch_size, shard)

    def check_examples(self, model: Tagger, texts: Sequence[TaggedText]) -> None:
        tags = ((tag, text.origin) for text in texts for tag in dict.fromkeys(text.tags))
        check_labels(tags, model.labels)

    def build_model(self, folder: Path) -> Tagger:
        vocabulary, labels = self.saved_vocabulary(folder), saved_labels(folder)
        return self.model_class(self.model, vocabulary, labels, self.data.max_length)

    def meaning_of(self, model: Tagger, part: str) -> dict[str, Any]:
        tags = {"tags": model.labels} if part == "tag_head" else {}
        return super().meaning_of(model, part) | tags

    def write_companions(self, model: Tagger, folder: Path) -> dict[str, Any]:
        export_labels(model.labels, folder)
        return super().write_companions(model, folder)


class TagConfig(Section):
    word_column: str | None = None
    """A key of JSON lines, or a CoNLL column's number, from 1. If null, `tokens` or the first."""
    tag_column: str | None = None
    """Likewise. If null, one with a usual name, such as `ner_tags`, or the last."""
    labels: Annotated[list[str], FIXED] = []
    """The tags, in order, which also names those given as numbers. If empty, those in the data."""


class TaggingConfig(TaggerTaskConfig):
    tag: TagConfig = nested()

    def read(self, paths: list[Path]) -> list[TaggedText]:
        columns = TagColumns(self.tag.word_column, self.tag.tag_column)
        return read_tagged(paths, columns, self.tag.labels)

    def tags_for(self, texts: Sequence[TaggedText]) -> list[str]:
        return check_distinct(self.tag.labels or super().tags_for(texts))
