"""The recogniser as the engine sees it."""

import contextlib
import functools
from collections.abc import Generator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from elocute.config.task import TaskConfig
from elocute.data.augment import draw_augmentation
from elocute.data.batching import Request, SpeechBatch, load_batch
from elocute.data.sampler import BucketSampler
from elocute.data.tokenizers import save_tokenizer, saved_tokenizer
from elocute.data.workers import default_workers, map_in_workers
from elocute.engine.task import Evaluation, Term
from elocute.messages import log
from elocute.tasks.asr import evaluation, losses, preparation
from elocute.tasks.asr.recognizer import Recognizer


class RecognitionTask:
    metrics = evaluation.METRICS
    work_unit = "audio_seconds"

    def __init__(
        self, config: TaskConfig, seed: int, folder: Path, device: torch.device, is_new: bool
    ) -> None:
        """A new run makes its tokenizer and feature statistics; a resumed one has them."""
        self._config, self._seed = config, seed
        corpus, self._valid = preparation.read_corpora(config.data)
        preparation.describe(corpus, self._valid, config.features.sample_rate)
        if is_new:
            save_tokenizer(preparation.make_tokenizer(config, corpus), folder)
        self.model = Recognizer(config, saved_tokenizer(folder))
        self._train, self._token_counts = preparation.usable_examples(self.model, corpus)
        if is_new:
            preparation.fit_statistics(self.model, self._train)
        self.model.to(device)

        data = config.data
        self._sampler = BucketSampler(
            self._train.seconds, data.batch_size, data.batch_seconds, data.buckets, seed
        )
        self.steps_per_epoch = self._sampler.steps_per_epoch
        self.can_validate = len(self._valid) > 0
        self.fingerprint = self._train.fingerprint() + self._valid.fingerprint()
        self._load = functools.partial(load_batch, sample_rate=config.features.sample_rate)

    def _requests(self, epoch: int, indices: np.ndarray) -> list[Request]:
        return [
            Request(
                example := self._train[index],
                self.model.tokenizer.encode(example.text),
                draw_augmentation(self._config.augment, self._seed, epoch, index),
            )
            for index in indices.tolist()
        ]

    def batches(self, first_step: int) -> Generator[SpeechBatch, None, None]:
        device, workers = self.model.device, self._config.data.workers
        jobs = (self._requests(*batch) for batch in self._sampler.batches(first_step))
        workers = default_workers(device) if workers is None else workers
        loaded = map_in_workers(self._load, jobs, workers, pin_memory=device.type == "cuda")
        with contextlib.closing(loaded):
            yield from map(self._usable, loaded)

    def _usable(self, batch: SpeechBatch) -> SpeechBatch:
        """Headers can mislead: a file may fail to decode, or hold less than it claims."""
        for problem in batch.unreadable:
            log.warning("%s. It is left out of this step.", problem)
        fits = losses.alignable(self.model, batch.audio_lengths, batch.token_lengths)
        for row in (~fits).nonzero()[:, 0].tolist():
            log.warning(
                "%s is too short for its text. It is left out of this step.", batch.examples[row]
            )
        return batch if fits.all() else batch.select(fits.nonzero()[:, 0])

    def hardest_batches(self) -> list[SpeechBatch]:
        """The most audio and the largest lattices, at the slowest speed."""
        seconds, augment = self._train.seconds, self._config.augment
        slowest = draw_augmentation(augment, 0, 0, 0)._replace(
            speed=min(augment.speeds, default=1.0)
        )
        costs = (seconds, seconds**2, seconds * (self._token_counts + 1))
        distinct = sorted({tuple(sorted(self._sampler.heaviest(cost))) for cost in costs})
        requests = (self._requests(0, np.array(indices)) for indices in distinct)
        return [
            self._usable(self._load([r._replace(augmentation=slowest) for r in batch]))
            for batch in requests
        ]

    def terms(self, batch: SpeechBatch) -> dict[str, Term]:
        return losses.loss_terms(self.model, batch)

    def split(self, batch: SpeechBatch, pieces: int) -> list[SpeechBatch]:
        if pieces == 1:
            return [batch]
        by_length = batch.audio_lengths.argsort(stable=True)
        return [batch.select(rows) for rows in by_length.tensor_split(pieces) if len(rows)]

    def loss_sums(self, piece: SpeechBatch) -> dict[str, Tensor]:
        return losses.loss_sums(self.model, piece)

    def names(self, batch: SpeechBatch) -> list[str]:
        return [str(example) for example in batch.examples]

    def work(self, batch: SpeechBatch) -> float:
        return int(batch.audio_lengths.sum()) / self.model.sample_rate

    def validate(self) -> Evaluation:
        return evaluation.evaluate(self.model, self._valid)
