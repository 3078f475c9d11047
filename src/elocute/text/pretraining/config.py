"""The task `pretrain`: its config, and what the commands ask of it."""

from collections.abc import Container
from pathlib import Path
from typing import Any

from elocute.config.section import Count, nested
from elocute.importers.source import Source
from elocute.runtime.shard import Shard
from elocute.scoring.evaluation import Evaluation
from elocute.text.bert.config import ORDERS
from elocute.text.config import BertTaskConfig, TextDataConfig
from elocute.text.data.sources import TextFile, text_files
from elocute.text.data.wordpiece import Vocabulary
from elocute.text.pretraining.corpus import ObjectiveConfig, RowFormat, TextCorpus
from elocute.text.pretraining.evaluation import evaluate
from elocute.text.pretraining.model import MaskedLanguageModel, saved_unigram


class PretrainingDataConfig(TextDataConfig):
    workers: Count | None = None
    """Processes that load batches. If null: none on a CPU, up to 8 beside a GPU."""


class PretrainingConfig(BertTaskConfig):
    data: PretrainingDataConfig = nested()
    pretrain: ObjectiveConfig = nested()

    def build_model(self, folder: Path) -> MaskedLanguageModel:
        vocabulary = self.saved_vocabulary(folder)
        sentence_classes = len(ORDERS) if self.pretrain.sentence_task == "reorder" else 2
        model = MaskedLanguageModel(self.model, vocabulary, self.data.max_length, sentence_classes)
        model.unigram = saved_unigram(folder, len(vocabulary))
        return model

    @property
    def row_format(self) -> RowFormat:
        return RowFormat(self.pretrain, self.data.max_length, self.model.bert.types)

    def corpus_files(self) -> tuple[list[TextFile], list[TextFile]]:
        """The training and the validation files. A validation file is not trained on too."""
        train = text_files(self.data.training_paths(opens_folders=True))
        valid = text_files(self.data.valid)
        valid_paths = {file.path for file in valid}
        return [file for file in train if file.path not in valid_paths] or train, valid

    def train_and_valid(self, vocabulary: Vocabulary) -> tuple[TextCorpus, TextCorpus]:
        train, valid = self.corpus_files()
        corpus = TextCorpus(train, self.row_format, vocabulary)
        if valid:
            return corpus, TextCorpus(valid, self.row_format, vocabulary)
        return corpus.split(self.data.valid_fraction, self.data.valid_max)

    def scored_examples(self, model: MaskedLanguageModel, paths: list[Path]) -> TextCorpus:
        if paths:
            return TextCorpus(text_files(paths), self.row_format, model.vocabulary)
        return self.train_and_valid(model.vocabulary)[1]

    def evaluate(self, model: MaskedLanguageModel, corpus: TextCorpus, shard: Shard) -> Evaluation:
        return evaluate(model, corpus, self.data.valid_batch_size, shard)

    def inherited(self, source: Source, chosen: Container[str]) -> dict[str, Any]:
        settings = super().inherited(source, chosen) | {"model.bert.token_head": True}
        if settings.get("model.bert.types") == 1 and "pretrain.sentence_task" not in chosen:
            settings["pretrain.sentence_task"] = "none"
        return settings
