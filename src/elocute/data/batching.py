"""Examples -> padded tensors."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from elocute.data.audio import read_audio, sounding
from elocute.data.augment import Augmentation, add_surroundings
from elocute.data.example import Example, Problem
from elocute.data.feature_cache import read_features
from elocute.data.padding import pad
from elocute.errors import ElocuteError

_NO_SAMPLES = np.zeros(0, np.float32)


class Request(NamedTuple):
    """All that a worker needs to load one utterance."""

    example: Example
    tokens: list[int]
    augmentation: Augmentation | None = None
    slot: str | None = None  # in the feature cache


class CacheEntry(NamedTuple):
    """An utterance's place in the feature cache."""

    slot: str | None  # None if it is not to be cached
    features: Tensor | None  # None if the slot is empty


class SpeechBatch(NamedTuple):
    examples: list[Example]
    audio: Tensor  # [B, samples]
    audio_lengths: Tensor
    tokens: Tensor  # [B, U]
    token_lengths: Tensor
    mask_draws: Tensor | None  # [B, masks, 2], for SpecAugment
    unreadable: list[Problem]  # requested, but not in the batch
    cached: list[CacheEntry]

    def select(self, rows: Tensor) -> "SpeechBatch":
        """Some of the utterances, with no more padding than they need."""
        audio_lengths = self.audio_lengths[rows]
        token_lengths = self.token_lengths[rows]
        return SpeechBatch(
            [self.examples[row] for row in rows.tolist()],
            self.audio[rows, : max(audio_lengths.tolist(), default=0)],
            audio_lengths,
            self.tokens[rows, : max(token_lengths.tolist(), default=0)],
            token_lengths,
            None if self.mask_draws is None else self.mask_draws[rows],
            [],
            [self.cached[row] for row in rows.tolist()],
        )

    def token_lists(self) -> list[list[int]]:
        rows = zip(self.tokens.tolist(), self.token_lengths.tolist(), strict=True)
        return [tokens[:length] for tokens, length in rows]

    def split(self, count: int) -> list["SpeechBatch"]:
        if count == 1 or not self.examples:
            return [self] if self.examples else []
        by_length = self.audio_lengths.argsort(stable=True)
        return [self.select(rows) for rows in by_length.tensor_split(min(count, len(by_length)))]


def _waveform(request: Request, rate: int, trim_silence: bool) -> np.ndarray:
    example = request.example
    augmentation = request.augmentation
    speed = augmentation.speed if augmentation else 1.0
    samples = read_audio(example.audio, rate, example.offset, example.duration, speed)
    if trim_silence:
        samples = samples[sounding(samples)]
    return add_surroundings(samples, rate, augmentation) if augmentation else samples


def load_batch(requests: list[Request], sample_rate: int, trim_silence: bool) -> SpeechBatch:
    """The audio of an utterance whose features are cached is not read."""
    loaded = []
    waveforms = []
    lengths = []
    cached = []
    unreadable = []
    for request in requests:
        stored = read_features(request.slot) if request.slot else None
        try:
            samples = _NO_SAMPLES if stored else _waveform(request, sample_rate, trim_silence)
        except ElocuteError as error:
            unreadable.append(Problem(request.example.origin, str(error)))
            continue
        loaded.append(request)
        features, length = stored or (None, len(samples))
        waveforms.append(samples)
        lengths.append(length)
        cached.append(CacheEntry(request.slot, features))
    draws = [request.augmentation.draws for request in loaded if request.augmentation]
    return SpeechBatch(
        [request.example for request in loaded],
        pad(waveforms, torch.float32)[0],
        torch.tensor(lengths, dtype=torch.int64),
        *pad([request.tokens for request in loaded], torch.int64),
        torch.from_numpy(np.stack(draws)) if draws else None,
        unreadable,
        cached,
    )
