"""An audio classifier as it is trained. An example's text is its class."""

import itertools
from typing import TYPE_CHECKING

from torch import Tensor

from elocute.classification import classes
from elocute.classification.evaluation import METRICS
from elocute.classification.loss import ClassLoss
from elocute.data.batching import SpeechBatch
from elocute.data.text.labelled import label_keys
from elocute.importers.source import Source
from elocute.shard import Shard
from elocute.speech.classification.evaluation import evaluate
from elocute.speech.classification.model import AudioClassifier
from elocute.speech.demands import Demands
from elocute.speech.encoding import encode
from elocute.speech.training import SpeechTask
from elocute.task.evaluation import Evaluation
from elocute.task.training import Context, Term

if TYPE_CHECKING:
    from elocute.speech.classification.config import AudioClassificationConfig


class AudioClassificationTask(SpeechTask):
    config: "AudioClassificationConfig"
    model: AudioClassifier
    metrics = METRICS

    def __init__(self, config: "AudioClassificationConfig", context: Context) -> None:
        super().__init__(config, context, label_keys(config.classify.label_column))

    def prepare(self, source: Source | None) -> None:
        super().prepare(source)
        held_out = () if self.config.data.valid else self.valid_corpus
        seen = (example.text for example in itertools.chain(self.train_corpus, held_out))
        classes.write_labels(self.config.classify, self.context.folder, seen)

    def setup(self, model: AudioClassifier) -> None:
        examples = itertools.chain(self.train_corpus, self.valid_corpus)
        classes.check_labels(((example.text, example.origin) for example in examples), model.labels)
        ids = {label: [id_] for id_, label in enumerate(model.labels)}
        self.lay_out(model, Demands(ids.__getitem__, frames_needed=lambda _: 1))
        seen = [example.text for example in self.feed.corpus]
        self._loss = ClassLoss(self.config.classify, model.labels, seen, model.device)

    def initialize(self, source: Source | None) -> None:
        if source:
            classes.start_from_source(source, self.model, self.model.labels)
        self.fit_normalizer(source)

    def terms(self, batch: SpeechBatch) -> dict[str, Term]:
        count = len(batch.examples)
        return self.extra_terms.added_to({"class": Term(1.0, count)}, count)

    def loss_sums(self, micro_batch: SpeechBatch) -> dict[str, Tensor]:
        labels = micro_batch.tokens[:, 0].to(self.model.device)
        frames, lengths = encode(self.model, micro_batch, self.config.augment)
        logits = self.model.frame_logits(frames, lengths)
        extra = self.extra_terms.sums(
            frames=frames, frame_lengths=lengths, logits=logits, labels=labels
        )
        return {"class": self._loss(logits, labels), **extra}

    def validate(self, model: AudioClassifier, shard: Shard) -> Evaluation:
        return evaluate(model, self.valid_corpus, shard)
