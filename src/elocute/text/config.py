"""The config that the tasks that read have in common."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from elocute.config.marks import COMMON, FIXED, SHAPE, START, unset
from elocute.config.section import Location, Section, Size, nested
from elocute.data.config import DataConfig
from elocute.task.config import ExtensibleTaskConfig
from elocute.text.graphs import write_vocabulary_files


class TextDataConfig(DataConfig):
    max_length: Annotated[Size, Field(ge=8), COMMON] = 128
    """The most tokens in a row, special ones included."""


class VocabularyConfig(Section):
    vocab_size: Annotated[Size, Field(ge=4, le=2**22), FIXED, COMMON, unset("path")] = 512
    """An upper limit on the tokens of a new vocabulary. Unless you set it, a BERT's grows to hold
    the alphabet."""
    path: Annotated[Location | None, START] = None
    """A `vocab.txt`, to use as it is."""
    lowercase: Annotated[bool, SHAPE] = True
    """Lower-case the text first. With another program's vocabulary this strips accents too, as
    BERT does."""


class TextTaskConfig(ExtensibleTaskConfig):
    data: TextDataConfig = nested()
    tokenizer: VocabularyConfig = nested()

    def meaning_of(self, model: Any, part: str) -> dict[str, Any]:
        meaning = {"tokenizer": model.vocabulary.to_bytes()}
        return meaning | {"settings for it": getattr(self.model, part, None)}

    def hugging_face_exporter(self) -> Any:
        from elocute.text.exporters.hugging_face import BertExporter

        return BertExporter()

    def write_companions(self, model: Any, folder: Path) -> dict[str, Any]:
        return {"task": self.task} | write_vocabulary_files(model, folder)
