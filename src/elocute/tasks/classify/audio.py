"""Classifying audio."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from elocute.config.task import TaskConfig
from elocute.data.audio import probe
from elocute.data.batching import Request, SpeechBatch, load_batch
from elocute.data.corpus import Corpus, read_corpora, read_scored
from elocute.data.example import examples_of_files
from elocute.data.sampler import inference_batches
from elocute.data.text.labelled import label_keys
from elocute.engine.task import Evaluation, Term
from elocute.errors import ElocuteError
from elocute.models.classifiers import AudioModel
from elocute.models.speech import saved_frontend
from elocute.parallel.share import WHOLE, Share
from elocute.tasks.classify import classes, evaluation
from elocute.tasks.setting import Setting
from elocute.tasks.speech import SpeechFeed, SpeechTask, describe, load_for_scoring
from elocute.weights.source import Source


class AudioClassifier(AudioModel):
    labels: list[str]

    @torch.no_grad()
    def classify(self, paths: Iterable[str | os.PathLike[str]]) -> list[classes.Prediction]:
        """Each audio file's `label`, and the `scores` of all the classes."""
        examples = examples_of_files(paths)
        found: dict[int, classes.Prediction] = {}
        seconds = np.array([probe(x.audio)[0] for x in examples])
        for indices in inference_batches(seconds, self.device):
            batch = load_batch([Request(examples[i], []) for i in indices], self.config.features)
            if batch.unreadable:
                raise ElocuteError(batch.unreadable[0].reason)
            frames = self.encoded_lengths(batch.audio_lengths)
            for example, audio, count in zip(batch.examples, batch.audio, frames, strict=True):
                if not (count and audio.isfinite().all()):
                    raise ElocuteError(f"{example} is too short to classify, or holds NaN")
            own = classes.predictions(self.batch_logits(batch), self.labels)
            found.update(zip(indices.tolist(), own, strict=True))
        return [found[index] for index in range(len(examples))]


@torch.no_grad()
def _logits(
    model: AudioClassifier, corpus: Corpus, share: Share
) -> Iterator[tuple[np.ndarray, Tensor]]:
    size = model.config.data.valid_batch_size
    for indices in share.of(inference_batches(corpus.seconds, model.device, size)):
        batch, heard = load_for_scoring(model, corpus, indices, lambda _: [])
        if len(heard):
            yield heard, model.batch_logits(batch)


class AudioClassificationTask(SpeechTask):
    metrics = evaluation.METRICS

    def __init__(self, setting: Setting) -> None:
        config = setting.config
        source = setting.source
        corpus, valid = read_corpora(config.data, label_keys(config.classify))
        describe(corpus, valid, config.features.sample_rate)
        if setting.is_new:
            classes.write_labels(
                setting, (x.text for x in (*corpus, *(() if config.data.valid else valid)))
            )
        if source:
            source.copy_frontend(setting.folder)
        self.model = model = self.blank_model(config, setting.folder).to(setting.device)
        classes.check_labels((x[1:3] for own in (corpus, valid) for x in own), model.labels)
        classes.start_from_source(setting, model, model.labels)
        ids = {label: [id_] for id_, label in enumerate(model.labels)}

        def fits(samples: Tensor, _: Tensor) -> Tensor:
            return model.encoded_lengths(samples) > 0

        feed = SpeechFeed(model, corpus, ids.__getitem__, fits, setting.seed, setting.share)
        super().__init__(feed, valid, model.sample_rate)
        if setting.is_new and not (source and source.has_normalizer):
            feed.fit_normalizer()
        self._loss = classes.ClassLoss(setting, model.labels, [x.text for x in feed.corpus])

    @staticmethod
    def inherited(config: TaskConfig, source: Source) -> dict[str, Any]:
        if not source.listens or source.recipe:
            raise ElocuteError(f"model.init: {source.name} is neither a speech run nor a wav2vec2")
        wanted = ("features.", "model.encoder.")
        return {key: value for key, value in source.settings.items() if key.startswith(wanted)}

    @staticmethod
    def blank_model(config: TaskConfig, folder: Path) -> AudioClassifier:
        labels = classes.saved_labels(folder)
        model = AudioClassifier(config, len(labels), saved_frontend(config, folder))
        model.labels = labels
        return model

    @staticmethod
    def scored_data(model: AudioClassifier, paths: list[Path]) -> Corpus:
        corpus = read_scored(model.config.data, paths, label_keys(model.config.classify))
        classes.check_labels((example[1:3] for example in corpus), model.labels)
        return corpus

    @staticmethod
    def score(model: AudioClassifier, data: Corpus, share: Share = WHOLE) -> Evaluation:
        examples = [(example.origin, example.audio, example.text) for example in data]
        return evaluation.evaluate(model.labels, examples, _logits(model, data, share), share)

    def terms(self, batch: SpeechBatch) -> dict[str, Term]:
        return {"class": Term(1.0, len(batch.examples))}

    def loss_sums(self, piece: SpeechBatch) -> dict[str, Tensor]:
        targets = piece.tokens[:, 0].to(self.model.device)
        return {"class": self._loss(self.model.batch_logits(piece), targets)}

    def validate(self, model: Any, share: Share) -> Evaluation:
        return self.score(model, self._valid, share)

    def blocks(self) -> list[nn.Module]:
        return self.model.encoder.blocks_to_shard()
