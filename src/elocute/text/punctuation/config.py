"""The task `punctuate`: a tagger that learns from plain text."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from elocute.data.corpus.splitting import split_grouped
from elocute.runtime.shard import WHOLE, Shard
from elocute.task.evaluation import Evaluation
from elocute.text.data.punctuation import read_punctuated
from elocute.text.data.tagged import TaggedText
from elocute.text.punctuation import evaluation
from elocute.text.punctuation.model import Punctuator
from elocute.text.tagging.config import Split, TaggerTaskConfig
from elocute.text.tagging.model import Tagger


class PunctuationConfig(TaggerTaskConfig):
    model_class = Punctuator
    metrics = evaluation.METRICS
    reads_folders = True
    rate_factor = 6.0  # a pretrained model has never seen text without its marks

    def read(self, paths: list[Path]) -> list[TaggedText]:
        return [passage for document in read_punctuated(paths) for passage in document]

    def split(self, paths: list[Path]) -> Split:
        documents = read_punctuated(paths)
        passages = [passage for document in documents for passage in document]
        groups = np.repeat(range(len(documents)), list(map(len, documents)))
        return split_grouped(passages, groups, self.data.valid_fraction, self.data.valid_max)

    def check_tags(self, model: Tagger, texts: Sequence[TaggedText]) -> None:
        """A mark that the model has never met counts as a mistake."""

    def evaluate(
        self, model: Tagger, texts: Sequence[TaggedText], shard: Shard = WHOLE
    ) -> Evaluation:
        return evaluation.evaluate(model, texts, self.data.valid_batch_size, shard)
