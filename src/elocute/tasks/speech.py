"""What the tasks that listen have in common: choosing utterances, and loading them in batches."""

import contextlib
import functools
from collections.abc import Callable, Generator

import numpy as np
import torch
from torch import Tensor

from elocute.data.augment import Augmentation, Augmenter
from elocute.data.batching import Request, SpeechBatch, load_batch
from elocute.data.cache import cache_root
from elocute.data.corpus import Corpus
from elocute.data.example import Example
from elocute.data.feature_cache import FeatureCache
from elocute.data.sampler import build_sampler
from elocute.data.workers import map_in_workers
from elocute.errors import ElocuteError, listing
from elocute.messages import log
from elocute.models.digest import weights_digest
from elocute.models.speech import SpeechModel
from elocute.parallel.share import Share

_FEATURE_UTTERANCES = 300
Targets = Callable[[str], list[int]]
Fits = Callable[[Tensor, Tensor], Tensor]  # counts of samples and of targets -> which can be used


def describe(train: Corpus, valid: Corpus, sample_rate: int) -> None:
    log.info("Training on %s; validating on %s.", train, valid if len(valid) else "nothing")
    converted = [
        f"{count:,} at {rate:,} Hz" + (f" with {channels} channels" if channels > 1 else "")
        for (rate, channels), count in train.formats.most_common()
        if (rate, channels) != (sample_rate, 1)
    ]
    if converted:
        log.info("Converted to %s Hz mono: %s.", f"{sample_rate:,}", ", ".join(converted))


def load_for_scoring(
    model: SpeechModel, corpus: Corpus, indices: np.ndarray, targets: Targets
) -> tuple[SpeechBatch, np.ndarray]:
    """Those of the examples that can be heard, and their indices."""
    examples = [corpus[index] for index in indices]
    batch = load_batch([Request(x, targets(x.text)) for x in examples], model.config.features)
    for problem in batch.unreadable:
        log.warning("%s. It is scored as if nothing was heard.", problem)
    is_finite = batch.audio.isfinite().all(1)
    for row in (~is_finite).nonzero()[:, 0].tolist():
        log.warning("%s holds NaN. It is scored as if nothing was heard.", batch.examples[row])
    batch = batch.select(is_finite.nonzero()[:, 0])
    return batch, indices[[example in batch.examples for example in examples]]


def fewest_samples(model: SpeechModel, corpus: Corpus) -> Tensor:
    """Each utterance's, at the highest speed."""
    rate = model.sample_rate / model.config.augment.speed_range[1]
    return torch.from_numpy((corpus.seconds * rate).astype(np.int64) - 2)


def _usable(model: SpeechModel, corpus: Corpus, counts: np.ndarray, fits: Fits) -> np.ndarray:
    """Says what it leaves out, and why."""
    data = model.config.data
    crowded = ~fits(fewest_samples(model, corpus), torch.from_numpy(counts)).numpy()
    usable = np.ones(len(corpus), bool)
    for reason, unfit in {
        f"shorter than data.min_seconds ({data.min_seconds:g})": corpus.seconds < data.min_seconds,
        f"longer than data.max_seconds ({data.max_seconds:g})": corpus.seconds > data.max_seconds,
        f"too short for their text, at {1 / model.frame_seconds:.3g} frames a second": crowded,
    }.items():
        if len(indices := np.flatnonzero(unfit & usable)):
            names = listing([str(corpus[index]) for index in indices[:3]], len(indices))
            log.warning(
                "%s utterance(s) are left out, being %s:%s", f"{len(indices):,}", reason, names
            )
            usable[indices] = False
    if not usable.any():
        raise ElocuteError("no utterance is left to train on; the warnings above say why")
    return usable


def _feature_cache(model: SpeechModel) -> FeatureCache | None:
    config = model.config
    if not config.data.cache or config.features.trainable:
        return None
    if config.augment.stretch:
        log.warning(
            "data.cache has no effect: with augment.stretch no utterance sounds the same twice"
        )
    log.info("Features are kept under %s, which may be deleted at any time.", cache_root())
    computed_by = model.device.type, torch.get_num_threads(), str(torch.__version__)
    identity = config.features.model_dump_json(), weights_digest(model.frontend), computed_by
    return FeatureCache(identity, config.augment.speeds)


class SpeechFeed:
    """The training batches of one process."""

    def __init__(
        self,
        model: SpeechModel,
        corpus: Corpus,
        targets: Targets,
        fits: Fits,
        seed: int,
        share: Share,
    ) -> None:
        self._model = model
        self._targets = targets
        self._fits = fits
        self._share = share
        data = model.config.data
        counts = np.fromiter((len(targets(x.text)) for x in corpus), np.int32, len(corpus))
        usable = _usable(model, corpus, counts, fits)
        self.corpus = corpus.select(usable)
        self.target_counts = counts[usable]
        if data.weights:
            drawn = self.corpus.weighted(data.weights)
            self.corpus = self.corpus.select(drawn)
            self.target_counts = self.target_counts[drawn]
            log.info("With data.weights, an epoch is %s.", self.corpus)
        self._sampler = build_sampler(data, self.corpus.seconds, seed)
        self.steps_per_epoch = self._sampler.steps_per_epoch
        self._augmenter = Augmenter(model.config.augment, seed)
        self._load = functools.partial(load_batch, config=model.config.features)

    @functools.cached_property
    def _cache(self) -> FeatureCache | None:  # not before the model has its weights and its device
        return _feature_cache(self._model)

    @torch.no_grad()
    def fit_normalizer(self) -> None:
        utterances = []
        for example in self.corpus.sample(_FEATURE_UTTERANCES):
            batch = self._load([Request(example, [], None, self._slot(example, None))])
            if batch.examples:
                features, frames = self._model.batch_features(batch)
                utterances.append(features[0, : int(frames)])
        if utterances:
            self._model.encoder.normalizer.fit(utterances)

    def _slot(self, example: Example, augmentation: Augmentation | None) -> str | None:
        return self._cache.slot(example, augmentation) if self._cache else None

    def _requests(self, epoch: int, indices: np.ndarray) -> list[Request]:
        pairs = ((self.corpus[i], self._augmenter.draw(epoch, i)) for i in indices.tolist())
        return [Request(x, self._targets(x.text), how, self._slot(x, how)) for x, how in pairs]

    def batches(self, first_step: int) -> Generator[SpeechBatch, None, None]:
        drawn = self._sampler.batches(first_step)
        jobs = (self._requests(epoch, self._share.of(indices)) for epoch, indices in drawn)
        loaded = map_in_workers(
            self._load, jobs, self._model.config.data.workers, self._model.device
        )
        with contextlib.closing(loaded):
            yield from map(self._checked, loaded)

    def _checked(self, batch: SpeechBatch) -> SpeechBatch:
        """Headers can mislead: a file may fail to decode, or hold less than it claims."""
        for problem in batch.unreadable:
            log.warning("%s. It is left out of this step.", problem)
        fits = self._fits(batch.audio_lengths, batch.token_lengths)
        for row in (~fits).nonzero()[:, 0].tolist():
            log.warning(
                "%s is too short for its text. It is left out of this step.", batch.examples[row]
            )
        return batch if fits.all() else batch.select(fits.nonzero()[:, 0])

    def hardest_batches(self) -> list[SpeechBatch]:
        """The most audio and the largest lattices, at the slowest speed."""
        seconds = self.corpus.seconds
        speed = self._model.config.augment.speed_range[0]
        slowest = self._augmenter.draw(0, 0)._replace(speed=speed)
        costs = (seconds, seconds**2, seconds * (self.target_counts + 1))
        distinct = sorted({tuple(sorted(self._sampler.heaviest(cost))) for cost in costs})
        batches = []
        for indices in distinct:
            # Every process tries the first share, which is the largest.
            examples = (self.corpus[index] for index in indices[:: self._share.count])
            requests = [Request(x, self._targets(x.text), slowest) for x in examples]
            batches.append(self._checked(self._load(requests)))
        return batches


class SpeechTask:
    """The part of the engine's task that is the same whatever is learnt from the audio."""

    work_unit = "audio_seconds"

    def __init__(self, feed: SpeechFeed, valid: Corpus, sample_rate: int) -> None:
        self._feed = feed
        self._valid = valid
        self._sample_rate = sample_rate
        self.steps_per_epoch = feed.steps_per_epoch
        self.can_validate = len(valid) > 0
        self.fingerprint = feed.corpus.fingerprint() + valid.fingerprint()
        self.sizes = len(feed.corpus), len(valid)

    def batches(self, first_step: int) -> Generator[SpeechBatch, None, None]:
        return self._feed.batches(first_step)

    def hardest_batches(self) -> list[SpeechBatch]:
        return self._feed.hardest_batches()

    def split(self, batch: SpeechBatch, pieces: int) -> list[SpeechBatch]:
        return batch.split(pieces)

    def names(self, batch: SpeechBatch) -> list[str]:
        return [str(example) for example in batch.examples]

    def work(self, batch: SpeechBatch) -> float:
        return int(batch.audio_lengths.sum()) / self._sample_rate
