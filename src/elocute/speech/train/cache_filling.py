"""Computes the features that the cache lacks, before their step, and writes them meanwhile."""

from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import torch
from torch import Tensor

from elocute.data.loader.batching import CacheEntry, SpeechBatch
from elocute.data.loader.feature_cache import write_features
from elocute.speech.model import SpeechModel
from elocute.speech.train.encoding import features_alone


def _write(entries: list[tuple[str, Tensor, int]]) -> None:
    for entry in entries:
        write_features(*entry)


def filling_cache(model: SpeechModel, batches: Iterable[SpeechBatch]) -> Iterator[SpeechBatch]:
    """A thread does the writing, so that only it waits for a GPU and for the disk."""
    writing: Future[None] | None = None
    with ThreadPoolExecutor(1) as writer:
        for batch in batches:
            cached = list(batch.cached)
            new = []
            for row, (slot, features) in enumerate(batch.cached):
                if slot and features is None:
                    with torch.no_grad():
                        features = features_alone(model, batch, row)
                    cached[row] = CacheEntry(slot, features)
                    new.append((slot, features, int(batch.audio_lengths[row])))
            if new:
                if writing:  # or a slow disk would let them pile up
                    writing.result()
                writing = writer.submit(_write, new)
            yield batch._replace(cached=cached)
