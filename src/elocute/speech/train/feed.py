"""A speech task's training batches: which utterances can be used, and loading them."""

import contextlib
import functools
import math
import sys
from collections.abc import Callable, Generator, Mapping
from types import MappingProxyType
from typing import NamedTuple, cast

import numpy as np
import torch

from elocute.config.keys import settings_of
from elocute.data.audio.augment import Augmentation, Augmenter
from elocute.data.cache.eviction import size_limit
from elocute.data.cache.folder import cache_root
from elocute.data.corpus.corpus import Corpus
from elocute.data.corpus.splitting import indices_by_value
from elocute.data.example import Example
from elocute.data.loader import in_order
from elocute.data.loader.batching import Request, SpeechBatch, load_batch
from elocute.data.loader.feature_cache import FeatureCache
from elocute.data.loader.sampler import Sampler, build_sampler, hardest_shares
from elocute.data.loader.windows import WindowPlan, WindowsConfig, draw_window
from elocute.data.targets import Conditioning, Omissions
from elocute.nn.layers import weights_digest
from elocute.runtime.errors import ElocuteError, listing
from elocute.runtime.messages import log
from elocute.runtime.workers import map_in_workers
from elocute.speech.config import SpeechTaskConfig
from elocute.speech.model import SpeechModel
from elocute.speech.stacked import StackedConfig
from elocute.speech.train.encoding import (
    FramesNeeded,
    Tokenize,
    batch_features,
    filling_cache,
    fitting_rows,
)
from elocute.speech.train.frozen_blocks import FrozenBlocks
from elocute.speech.train.style import Styler, omissions_of
from elocute.task.training import Context

_FEATURE_UTTERANCES = 300
_WINDOWS, _SUBSTITUTES = 3, 7  # streams of random numbers
_NEARBY = 10  # examples
_LEAST_JOINED_SECONDS = 0.5  # bounds how many utterances a window can ask for


class TargetSpec(NamedTuple):
    """How a model's targets are made, and what it asks of the utterances that it is trained on."""

    tokenize: Tokenize
    frames_needed: FramesNeeded
    identity: object  # stands for all that those two depend on
    conditioning: Callable[[Example], Conditioning] = lambda _: Conditioning()
    auxiliary: Mapping[str, FramesNeeded] = MappingProxyType({})  # heads that may skip an utterance
    longest_seconds: float = math.inf
    most_tokens: int = sys.maxsize
    windows: WindowsConfig | None = None
    styler: Styler | None = None  # if the model keeps writing what the transcripts omit
    # Gives a row to stand in for an utterance, or None.
    substitute: Callable[[np.random.Generator, Augmentation], Request | None] | None = None


def warn_of(corpus: Corpus, indices: np.ndarray, message: str) -> None:
    """Names the first few. `message` has a `%s` for their number."""
    if len(indices):
        names = listing([str(corpus[index]) for index in indices[:3]], len(indices))
        log.warning(f"{message}:%s", f"{len(indices):,}", names)


def target_sizes(corpus: Corpus, spec: TargetSpec) -> np.ndarray:
    """[2, examples]: each one's number of targets, and the fewest frames that can give them."""

    def measure(texts: list[str]) -> bytes:
        sizes = [(len(x), spec.frames_needed(x)) for x in map(spec.tokenize, texts)]
        return np.array(sizes, np.int32).tobytes()

    key = "target sizes", spec.identity
    stored = corpus.memoize(key, lambda: b"".join(corpus.map_texts(measure)))
    return np.frombuffer(stored, np.int32).reshape(-1, 2).T


class SpeechFeed:
    """The training batches of one process."""

    def __init__(
        self,
        config: SpeechTaskConfig,
        context: Context,
        model: SpeechModel,
        corpus: Corpus,
        spec: TargetSpec,
        frozen: FrozenBlocks | None = None,
    ) -> None:
        self._config = config
        self._shard = context.shard
        self._model = model
        self._spec = spec
        self._frozen = frozen
        self._seed = context.seed
        learns = any(x.requires_grad for x in model.frontend.parameters())
        self._wants_cache = config.data.cache and not learns
        if self._wants_cache and context.is_sharded and list(model.frontend.parameters()):
            log.warning("data.cache has no effect: the front end's weights are sharded")
            self._wants_cache = False
        target_counts, needed = target_sizes(corpus, spec)
        chosen = np.flatnonzero(self._usable(corpus, target_counts, needed))
        if corpus.config.is_balanced:
            chosen = chosen[corpus.select(chosen).balanced()]
        self.corpus = corpus.select(chosen)
        self.target_counts = target_counts[chosen]
        if corpus.config.is_balanced:
            log.info("Balanced, an epoch is %s.", self.corpus)
        self._sources = self.corpus.sources.astype(np.int32)
        self._omissions = omissions_of(self.corpus) if spec.styler else {}
        self._is_in_order = in_order.is_read_in_order(self.corpus)
        self._sampler = self._build_sampler()
        self.steps_per_epoch = self._sampler.steps_per_epoch
        self._augmenter = Augmenter(config.augment, context.seed)
        self._load = functools.partial(
            load_batch, sample_rate=model.sample_rate, trim_silence=config.features.trim_silence
        )

    def _build_sampler(self) -> Sampler:
        data = self._config.data
        if not self._is_in_order:
            lengths = self.corpus.seconds
            return build_sampler(data, lengths, self._seed, data.buckets, data.batch_seconds)
        log.info("Shards are read in order, and shuffled within %g GB.", data.window_gb)
        return in_order.InOrderSampler(self.corpus, self._seed)

    def fewest_frames(self, corpus: Corpus) -> np.ndarray:
        """The encoder frames of each utterance when it is played at the highest speed."""
        _, fastest = self._config.augment.speed_range
        rate = self._model.sample_rate / fastest
        samples = torch.from_numpy((corpus.seconds * rate).astype(np.int64) - 2)
        return self._model.encoded_lengths(samples).numpy()

    def _usable(
        self, corpus: Corpus, target_counts: np.ndarray, frames_needed: np.ndarray
    ) -> np.ndarray:
        """A mask of the utterances that can be trained on. Warns of the others, with the reason."""
        data = self._config.data
        seconds = corpus.seconds
        frame_rate = 1 / self._model.frame_seconds
        longest, most_tokens = self._spec.longest_seconds, self._spec.most_tokens
        unfit = {
            f"shorter than data.min_seconds ({data.min_seconds:g})": seconds < data.min_seconds,
            f"longer than data.max_seconds ({data.max_seconds:g})": seconds > data.max_seconds,
            f"longer than the model takes ({longest:g} s); `elocute align` cuts them": (
                seconds > longest
            ),
            f"over the model's {most_tokens:,} tokens": target_counts > most_tokens,
            f"too short for their text, at {frame_rate:.3g} frames a second": (
                self.fewest_frames(corpus) < frames_needed
            ),
        }
        usable = np.ones(len(corpus), bool)
        for reason, is_unfit in unfit.items():
            indices = np.flatnonzero(is_unfit & usable)
            warn_of(corpus, indices, f"%s utterance(s) are left out, being {reason}")
            usable[indices] = False
        if not usable.any():
            raise ElocuteError("no utterance is left to train on; the warnings above say why")
        return usable

    @functools.cached_property
    def _cache(self) -> FeatureCache | None:
        """Made on first use, since its identity depends on the model's weights and device."""
        config = self._config
        frontend = self._model.frontend
        if not self._wants_cache:
            return None
        if config.augment.stretch:
            log.warning(
                "data.cache has no effect: with augment.stretch no utterance sounds the same twice"
            )
        seconds = float(self.corpus.seconds.sum()) * len(config.augment.speeds)
        size = 4 * self._cached_values_a_second() * seconds
        # An epoch would evict each utterance's features before they were needed again.
        has_room = size <= size_limit(cache_root())
        if has_room:
            log.info("Features are kept under %s, which may be deleted at any time.", cache_root())
        else:
            message = "data.cache has no effect: %.0f GB of features are over ELOCUTE_CACHE_LIMIT"
            log.warning(message, size / 1e9)
        computed_by = [self._model.device.type, torch.get_num_threads(), str(torch.__version__)]
        if self._frozen:
            computed_by += [settings_of(config.model.encoder), self._frozen.identity()]
        identity = settings_of(config.features), weights_digest(frontend), computed_by
        return FeatureCache(identity, config.augment.speeds, has_room)

    def _cached_values_a_second(self) -> float:
        model = self._model
        if self._frozen:
            return (
                model.encoder.width
                * cast(StackedConfig, self._config.model.encoder).block_frame_rate
            )
        return model.frontend.bins * model.sample_rate / model.frontend.hop

    @torch.no_grad()
    def fit_normalizer(self) -> None:
        utterances = []
        sample = self.corpus.sample(_FEATURE_UTTERANCES)
        # What frozen blocks give, and so their cache, depends on these statistics.
        slots = (None if self._frozen else self._slot(example, None) for example in sample)
        requests = ([Request(x, [], None, slot)] for x, slot in zip(sample, slots, strict=True))
        for batch in filling_cache(self._model, map(self._load, requests)):
            if batch.examples:
                features, frames = batch_features(self._model, batch)
                utterances.append(features[0, : int(frames)])
        if utterances:
            self._model.encoder.normalizer.fit(utterances)

    def _slot(self, example: Example, augmentation: Augmentation | None) -> str | None:
        return self._cache.slot(example, augmentation) if self._cache else None

    def _omitted(self, index: int) -> Omissions:
        return self._omissions.get(int(self._sources[index]), Omissions())

    def _text(self, index: int, example: Example) -> str:
        styler = self._spec.styler
        return (
            styler(example.text, self._omitted(index), example.language) if styler else example.text
        )

    def _with_target(self, index: int, augmentation: Augmentation) -> Request:
        example = self.corpus[index]
        tokens = self._spec.tokenize(self._text(index, example))
        omissions = self._omitted(index)
        if len(tokens) > self._spec.most_tokens:  # only as it was written is it known to fit
            tokens = self._spec.tokenize(example.text)
        conditioning = self._spec.conditioning(example)
        return Request(
            example, tokens, augmentation, conditioning=conditioning, omissions=omissions
        )

    def _utterance(self, epoch: int, index: int) -> Request:
        augmentation = self._augmenter.draw(epoch, index)
        if self.corpus.seconds[index] / augmentation.speed > self._spec.longest_seconds:
            augmentation = augmentation._replace(speed=1.0)
        request = self._with_target(index, augmentation)
        return request._replace(slot=self._slot(request.example, augmentation))

    def _random(self, purpose: int, epoch: int, index: int) -> np.random.Generator:
        seeds = np.random.SeedSequence(self._seed, spawn_key=(purpose, epoch, index))
        return np.random.default_rng(seeds)

    def _request(self, epoch: int, index: int) -> Request:
        if substitute := self._spec.substitute:
            random = self._random(_SUBSTITUTES, epoch, index)
            if other := substitute(random, self._augmenter.unchanged()):
                return other
        request = self._utterance(epoch, index)
        if not self._spec.windows:
            return request
        random = self._random(_WINDOWS, epoch, index)
        longest, most_tokens = self._spec.longest_seconds, self._spec.most_tokens
        window = draw_window(self._spec.windows, random, longest, most_tokens)
        if window.noise_seed is not None:
            request = request._replace(tokens=[], slot=None)
        if not window.seconds:
            return request._replace(window=window)
        following = self._following(request, epoch, index, random) if window.is_joined else []
        return request._replace(slot=None, window=window, following=tuple(following))

    def _following(
        self, first: Request, epoch: int, index: int, random: np.random.Generator
    ) -> list[Request]:
        """Enough utterances to fill the window that `first` begins."""
        following = []
        seconds = self.corpus.seconds[index]
        has_text = bool(first.tokens)
        while seconds < self._spec.longest_seconds:
            other = self._companion(index, random)
            utterance = self._utterance(epoch, other)
            if has_text and utterance.tokens:  # only a transcript's first word may lack its space
                tokens = self._spec.tokenize(f" {self._text(other, utterance.example)}")
                utterance = utterance._replace(tokens=tokens)
            has_text = has_text or bool(utterance.tokens)
            following.append(utterance)
            seconds += max(self.corpus.seconds[other], _LEAST_JOINED_SECONDS)
        return following

    @functools.cached_property
    def _joinable(self) -> tuple[np.ndarray, list[np.ndarray]]:
        """Each utterance's group, and each group's utterances: those of one language and style."""
        _, languages = np.unique(self.corpus.languages, return_inverse=True)
        styles = list(dict.fromkeys(self._omissions.values()))
        numbers = np.zeros(len(self.corpus.paths), np.int64)
        for source, omissions in self._omissions.items():
            numbers[source] = styles.index(omissions)
        kinds = languages * len(numbers) + numbers[self._sources]
        _, groups = np.unique(kinds, return_inverse=True)
        return groups, indices_by_value(groups)

    def _companion(self, index: int, random: np.random.Generator) -> int:
        """Another utterance for a window. If shards are read in order, it is a nearby one."""
        groups, members = self._joinable
        alike = members[groups[index]]
        if not self._is_in_order:
            return int(alike[random.integers(len(alike))])
        position = alike.searchsorted(index) + random.integers(-_NEARBY, _NEARBY + 1)
        return int(alike[position % len(alike)])

    def _with_many_windows(self, requests: list[Request]) -> list[Request]:
        """Pads more utterances than almost any real batch will, so the memory check is safe."""
        windows = self._spec.windows
        if not windows:
            return requests
        count = windows.most_whole_windows(len(requests))
        window = WindowPlan(self._spec.longest_seconds)
        return [x._replace(window=window) for x in requests[:count]] + requests[count:]

    def batches(self, first_step: int) -> Generator[SpeechBatch, None, None]:
        part_of = in_order.part_of if self._is_in_order else lambda x, shard: shard.of(x)
        drawn = ((epoch, part_of(x, self._shard)) for epoch, x in self._sampler.batches(first_step))
        if self._is_in_order or in_order.goes_through_cache(self.corpus):
            drawn = in_order.read_ahead(self.corpus, drawn)
        jobs = ([self._request(epoch, x) for x in indices.tolist()] for epoch, indices in drawn)
        loaded = map_in_workers(self._load, jobs, self._config.data.workers, self._model.device)
        with contextlib.closing(drawn), contextlib.closing(loaded):
            yield from filling_cache(self._model, map(self._checked, loaded), self._frozen)

    def _checked(self, batch: SpeechBatch) -> SpeechBatch:
        """Headers can mislead: a file may fail to decode, or hold less than it claims."""
        for problem in batch.unreadable:
            log.warning("%s. It is left out of this step.", problem)
        fits = fitting_rows(self._model, self._spec.frames_needed, batch)
        for row in (~fits).nonzero()[:, 0].tolist():
            example = batch.examples[row]
            log.warning("%s is too short for its text. It is left out of this step.", example)
        if not fits.all():
            batch = batch.select(fits.nonzero()[:, 0])
        heads = self._spec.auxiliary.items()
        return batch._replace(fits={kind: fitting_rows(self._model, x, batch) for kind, x in heads})

    def hardest_batches(self) -> list[SpeechBatch]:
        """The most audio and the largest lattices, at the slowest speed."""
        seconds, processes = self.corpus.seconds, self._shard.count
        speed, _ = self._config.augment.speed_range
        slowest = self._augmenter.draw(0, 0)._replace(speed=speed)
        costs = (seconds, seconds**2, seconds * (self.target_counts + 1))
        shares = [x for cost in costs for x in hardest_shares(self._sampler, cost, processes)]
        batches = []
        for indices in sorted({tuple(sorted(share)) for share in shares}):
            requests = [self._with_target(index, slowest) for index in indices]
            batches.append(self._checked(self._load(self._with_many_windows(requests))))
        return list(filling_cache(self._model, batches, self._frozen))
