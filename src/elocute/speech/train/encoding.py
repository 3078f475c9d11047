"""A loaded batch -> encoder frames, by way of the feature cache and SpecAugment."""

import contextlib
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import cast

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from elocute.data.audio.augment import spec_augment_mask
from elocute.data.config import AugmentConfig
from elocute.data.corpus.corpus import Corpus
from elocute.data.loader.batching import CacheEntry, Request, SpeechBatch, load_batch
from elocute.data.loader.feature_cache import write_features
from elocute.nn.static_shapes import by_rows, needs_static_shapes, static_size
from elocute.runtime.devices import upload
from elocute.runtime.messages import log
from elocute.runtime.workers import map_in_workers
from elocute.speech.batch_limit import BatchLimit, Result
from elocute.speech.model import SpeechModel
from elocute.speech.stacked import StackedEncoder
from elocute.speech.train.frozen_blocks import FrozenBlocks

_LEAST_FRAMES = 128
Tokenize = Callable[[str], list[int]]  # an example's text -> its tokens, or its class
FramesNeeded = Callable[[Sequence[int]], int]  # targets -> the fewest frames that can give them


def _features_alone(model: SpeechModel, batch: SpeechBatch, row: int) -> Tensor:
    """Of one utterance, in float32, so that they are the same bits as the cache's."""
    length = batch.audio_lengths[row]
    with torch.autocast(model.feature_device.type, enabled=False):
        return model.features(batch.audio[row, None, : int(length)], length[None])[0][0]


def _write(entries: list[tuple[str, Tensor, int]]) -> None:
    for entry in entries:
        write_features(*entry)


def filling_cache(
    model: SpeechModel, batches: Iterable[SpeechBatch], frozen: FrozenBlocks | None = None
) -> Iterator[SpeechBatch]:
    """Computes the features that the cache lacks. A thread waits for them, and writes them.

    With `frozen` blocks their output takes the features' place, in every row.
    """
    writing: Future[None] | None = None
    with ThreadPoolExecutor(1) as writer:
        for batch in batches:
            cached = list(batch.cached)
            new = []
            for row, (slot, features) in enumerate(batch.cached):
                if features is not None or not (slot or frozen):
                    continue
                with torch.no_grad():
                    features = _features_alone(model, batch, row)
                if frozen:
                    count = model.frontend.frame_counts(batch.audio_lengths[row])
                    features = frozen.frames(features, int(count))
                cached[row] = CacheEntry(slot, features)
                if slot:
                    new.append((slot, features, int(batch.audio_lengths[row])))
            if new:
                if writing:  # or a slow disk would let them pile up
                    writing.result()
                writing = writer.submit(_write, new)
            yield batch._replace(cached=cached, depth=frozen.depth if frozen else 0)


def batch_features(model: SpeechModel, batch: SpeechBatch) -> tuple[Tensor, Tensor]:
    if not batch.depth and all(entry.slot is None for entry in batch.cached):
        return model.features(batch.audio, batch.audio_lengths)
    device = model.feature_device
    rows = [
        _features_alone(model, batch, row) if features is None else upload(features, device)
        for row, (_, features) in enumerate(batch.cached)
    ]
    counts = (
        _lower_counts(batch) if batch.depth else model.frontend.frame_counts(batch.audio_lengths)
    )
    return pad_sequence(rows, batch_first=True), upload(counts, device)


def _lower_counts(batch: SpeechBatch) -> Tensor:
    return torch.tensor([len(cast(Tensor, entry.features)) for entry in batch.cached])


def encode(
    model: SpeechModel,
    batch: SpeechBatch,
    augment: AugmentConfig | None = None,
    computed: tuple[Tensor, Tensor] | None = None,
) -> tuple[Tensor, Tensor]:
    """The frames and their lengths. A training batch has drawn its masks under `augment`.

    `computed` is what `batch_features` gave, if it has been called already.
    """
    features, counts = computed or batch_features(model, batch)
    if needs_static_shapes(model.device):
        frames = features.shape[1]
        features = functional.pad(features, (0, 0, 0, static_size(frames, _LEAST_FRAMES) - frames))
    masked = None
    if augment and batch.mask_draws is not None:
        draws = upload(batch.mask_draws, features.device)
        masked = spec_augment_mask(features.shape, counts, draws, augment)
    if batch.depth:
        return _encode_upper(model, batch, features, masked)
    inputs = [by_rows(features, model.device), model.encoder_lengths(counts, batch.audio_lengths)]
    if masked is not None:
        inputs.append(by_rows(masked, model.device))
    with model.autocast():
        return model.encoder(*inputs)


def _encode_upper(
    model: SpeechModel, batch: SpeechBatch, lower: Tensor, masked: Tensor | None
) -> tuple[Tensor, Tensor]:
    lower = lower if masked is None else lower.masked_fill(masked, 0)
    with model.autocast():
        frames = cast(StackedEncoder, model.encoder).upper(lower, _lower_counts(batch), batch.depth)
    return frames, upload(model.encoded_lengths(batch.audio_lengths), frames.device)


def load_for_scoring(
    model: SpeechModel, corpus: Corpus, batches: list[np.ndarray], tokenize: Tokenize
) -> Iterator[tuple[SpeechBatch, np.ndarray]]:
    """Each batch and its indices, without the examples whose audio is unreadable or not finite."""

    def requests(indices: np.ndarray) -> list[Request]:
        return [Request(example, tokenize(example.text)) for example in corpus.select(indices)]

    load = functools.partial(
        load_batch, sample_rate=model.sample_rate, trim_silence=model.frontend.trims_silence
    )
    workers = corpus.config.workers if len(batches) > 1 else 0
    loaded = map_in_workers(load, map(requests, batches), workers, model.device)
    with contextlib.closing(loaded):
        for indices, batch in zip(batches, loaded, strict=True):
            for problem in batch.unreadable:
                log.warning("%s. It is scored as if nothing was heard.", problem)
            is_finite = batch.audio.isfinite().all(1)
            for row in (~is_finite).nonzero()[:, 0].tolist():
                example = batch.examples[row]
                log.warning("%s holds NaN. It is scored as if nothing was heard.", example)
            batch = batch.select(is_finite.nonzero()[:, 0])
            if batch.examples:
                yield batch, indices[[x in batch.examples for x in corpus.select(indices)]]


def map_loaded(
    model: SpeechModel,
    loaded: Iterable[tuple[SpeechBatch, np.ndarray]],
    work: Callable[[SpeechBatch, np.ndarray], Result],
) -> Iterator[Result]:
    """Calls `work` on what `load_for_scoring` gives, in parts where memory is short."""

    def on_rows(batch: SpeechBatch, indices: np.ndarray, rows: np.ndarray) -> Result:
        is_whole = len(rows) == len(indices)
        return work(batch if is_whole else batch.select(torch.from_numpy(rows)), indices[rows])

    limit = BatchLimit(model)
    for batch, indices in loaded:
        on_part = functools.partial(on_rows, batch, indices)
        seconds = batch.audio.shape[1] / model.sample_rate
        for _, result in limit.map(on_part, np.arange(len(indices)), seconds):
            yield result


def fitting_rows(model: SpeechModel, frames_needed: FramesNeeded, batch: SpeechBatch) -> Tensor:
    """bool [B]: which utterances have enough frames for their targets."""
    needed = [frames_needed(tokens) for tokens in batch.targets.token_lists()]
    return model.encoded_lengths(batch.audio_lengths) >= torch.tensor(needed, dtype=torch.int64)
