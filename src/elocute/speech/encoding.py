"""A loaded batch -> encoder frames, by way of the feature cache and SpecAugment."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence

from elocute.data.augment import spec_augment_mask
from elocute.data.batching import Request, SpeechBatch, load_batch
from elocute.data.config import AugmentConfig
from elocute.data.corpus import Corpus
from elocute.data.feature_cache import write_features
from elocute.data.workers import map_in_workers
from elocute.messages import log
from elocute.speech.model import SpeechModel
from elocute.static_shapes import by_rows, needs_static_shapes, static_size

_LEAST_FRAMES = 128
Targets = Callable[[str], list[int]]  # an example's text -> its tokens, or its class
FramesNeeded = Callable[[Sequence[int]], int]  # targets -> the fewest frames that can give them


def batch_features(model: SpeechModel, batch: SpeechBatch) -> tuple[Tensor, Tensor]:
    if all(entry.slot is None for entry in batch.cached):
        return model.features(batch.audio, batch.audio_lengths)
    # Each utterance is computed alone and in float32, so a cache miss gives the same bits as a hit.
    rows = []
    utterances = zip(batch.cached, batch.audio, batch.audio_lengths, strict=True)
    for (slot, features), audio, length in utterances:
        if features is None:
            with torch.autocast(model.feature_device.type, enabled=False):
                padded, _ = model.features(audio[None, :length], length[None])
            features = padded[0]
            if slot:
                write_features(slot, features, int(length))
        rows.append(features.to(model.feature_device, non_blocking=True))
    counts = model.frontend.frame_counts(batch.audio_lengths).to(model.feature_device)
    return pad_sequence(rows, batch_first=True), counts


def encode(
    model: SpeechModel, batch: SpeechBatch, augment: AugmentConfig | None = None
) -> tuple[Tensor, Tensor]:
    """The frames and their lengths. A training batch has drawn its masks under `augment`."""
    features, counts = batch_features(model, batch)
    if needs_static_shapes(model.device):
        frames = features.shape[1]
        features = functional.pad(features, (0, 0, 0, static_size(frames, _LEAST_FRAMES) - frames))
    inputs = [features, counts]
    if augment and batch.mask_draws is not None:
        draws = batch.mask_draws.to(features.device, non_blocking=True)
        inputs.append(spec_augment_mask(features.shape, counts, draws, augment))
    with model.autocast():
        return model.encoder(*(by_rows(x, model.device) for x in inputs))


def load_for_scoring(
    model: SpeechModel, corpus: Corpus, batches: list[np.ndarray], targets: Targets
) -> Iterator[tuple[SpeechBatch, np.ndarray]]:
    """For each batch of indices: the examples whose audio is readable and finite, and theirs."""

    def requests(indices: np.ndarray) -> list[Request]:
        return [Request(example, targets(example.text)) for example in corpus.select(indices)]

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


def fitting_rows(model: SpeechModel, frames_needed: FramesNeeded, batch: SpeechBatch) -> Tensor:
    """bool [B]: which utterances have enough frames for their targets."""
    needed = [frames_needed(tokens) for tokens in batch.token_lists()]
    return model.encoded_lengths(batch.audio_lengths) >= torch.tensor(needed, dtype=torch.int64)
