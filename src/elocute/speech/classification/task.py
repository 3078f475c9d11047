"""An audio classifier as it is trained. An example's text is its class."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from elocute.classification import classes
from elocute.classification.evaluation import METRICS
from elocute.classification.loss import ClassLoss
from elocute.data.corpus.corpus import Corpus
from elocute.data.loader.batching import SpeechBatch
from elocute.importers.source import Source
from elocute.runtime.devices import upload
from elocute.runtime.messages import log
from elocute.runtime.shard import Shard
from elocute.scoring.evaluation import Evaluation
from elocute.speech.bandwidth import save_training_rates
from elocute.speech.classification.config import AudioClassificationConfig
from elocute.speech.classification.evaluation import evaluate
from elocute.speech.classification.model import AudioClassifier
from elocute.speech.train.encoding import encode, load_for_scoring, map_loaded
from elocute.speech.train.feed import TargetSpec
from elocute.speech.train.task import SpeechTask
from elocute.task.training import Context, Term

_RIDGE = 0.1  # times the features' total variance
_MARGIN = 6.0  # the logit by which an example's class should lead
_PROBED_CLIPS = 2000
_PROBED_SECONDS = 3600


def _class_by_class(labels: Sequence[str]) -> np.ndarray:
    """Indices that take one example of each class, then another of each, and so on."""
    turns: defaultdict[str, itertools.count[int]] = defaultdict(itertools.count)
    return np.argsort([next(turns[label]) for label in labels], kind="stable")


@torch.no_grad()
def _fit_probe(layer: nn.Linear, features: Tensor, labels: Tensor) -> None:
    """Ridge regression from features [N, width] to their classes [N].

    A random layer's first gradients would spoil a pretrained encoder (Kumar et al., 2022).
    """
    x = features.cpu().double()
    y = _MARGIN * functional.one_hot(labels.cpu(), layer.out_features).double()
    centred = x - x.mean(0)
    ridge = _RIDGE * centred.square().sum() / len(x)
    if not ridge > 0:
        return
    gram = centred @ centred.T + ridge * torch.eye(len(x))
    weight = torch.linalg.solve(gram, y - y.mean(0)).T @ centred
    layer.weight.copy_(weight)
    layer.bias.copy_(y.mean(0) - weight @ x.mean(0))


def _class_counts(corpus: Corpus) -> Counter[str]:
    return corpus.tally("texts", lambda text: [text])


class AudioClassificationTask(SpeechTask):
    config: AudioClassificationConfig
    model: AudioClassifier
    metrics = METRICS

    def __init__(self, config: AudioClassificationConfig, context: Context) -> None:
        super().__init__(config, context, config.classify.label_keys)

    def prepare(self, source: Source | None) -> None:
        super().prepare(source)
        seen = _class_counts(self.train_corpus)
        if not self.config.data.valid:
            seen += _class_counts(self.valid_corpus)
        classes.write_labels(self.config.classify.labels, self.context.folder, seen)
        rates = [rate for rate, _ in self.train_corpus.formats]
        save_training_rates(rates, source, self.context.folder)

    def setup(self, model: AudioClassifier) -> None:
        for corpus in (self.train_corpus, self.valid_corpus):
            if _class_counts(corpus).keys() - model.labels:
                classes.check_labels(((x.text, x.origin) for x in corpus), model.labels)
        ids = {label: [id_] for id_, label in enumerate(model.labels)}
        respelt = classes.respeller(model.labels)
        self._targets = lambda label: ids[respelt(label)]
        self.lay_out(model, TargetSpec(self._targets, lambda _: 1, identity="one class"))
        seen = list(map(respelt, _class_counts(self.feed.corpus).elements()))
        self._loss = ClassLoss(self.config.classify, model.labels, seen, model.device)

    def initialize(self, source: Source | None) -> None:
        keeps_head = bool(source and source.labels == self.model.labels)
        if source:
            classes.start_from_source(source, self.model, keeps_head)
        self.initialize_encoder(source)
        if source and not keeps_head and self.config.model.encoder.is_pretrained:
            self._fit_classifier()

    @torch.no_grad()
    def _fit_classifier(self) -> None:
        model, corpus = self.model, self.feed.corpus
        order = _class_by_class([example.text for example in corpus])[:_PROBED_CLIPS]
        count = np.searchsorted(corpus.seconds[order].cumsum(), _PROBED_SECONDS)
        sample = corpus.select(order[: max(int(count), len(model.labels))])
        log.info("Fitting the new classifier to %s.", sample)

        def features_and_labels(batch: SpeechBatch, _: np.ndarray) -> tuple[Tensor, Tensor]:
            return model.pooled(*encode(model, batch)), batch.tokens[:, 0]

        model.eval()
        batches = model.inference_batches(sample.seconds)
        loaded = load_for_scoring(model, sample, batches, self._targets)
        parts = list(map_loaded(model, loaded, features_and_labels))
        model.train()
        if parts:
            features, labels = zip(*parts, strict=True)
            _fit_probe(model.classifier, torch.cat(features), torch.cat(labels))

    def terms(self, batch: SpeechBatch) -> dict[str, Term]:
        count = len(batch.examples)
        return self.extra_terms.added_to({"class": Term(1.0, count)}, count)

    def loss_sums(self, micro_batch: SpeechBatch) -> dict[str, Tensor]:
        labels = micro_batch.tokens[:, 0].where(micro_batch.is_real, classes.NO_LABEL)
        labels = upload(labels, self.model.device)
        frames, lengths = encode(self.model, micro_batch, self.config.augment)
        logits = self.model.frame_logits(frames, lengths)
        extra = self.extra_sums(
            micro_batch, frames=frames, frame_lengths=lengths, logits=logits, labels=labels
        )
        return {"class": self._loss(logits, labels), **extra}

    def validate(self, model: AudioClassifier, shard: Shard) -> Evaluation:
        return evaluate(model, self.valid_corpus, shard)
