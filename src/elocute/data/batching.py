"""Examples -> padded tensors."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from elocute.config.data import FeaturesConfig
from elocute.data.audio import read_audio, sounding
from elocute.data.augment import Augmentation, add_surroundings
from elocute.data.example import Example, Problem
from elocute.data.feature_cache import read_features
from elocute.errors import ElocuteError

_ARRAY_TYPES = {torch.float32: np.float32, torch.int64: np.int64}


class Request(NamedTuple):
    """All that a worker needs to load one utterance."""

    example: Example
    tokens: list[int]
    augmentation: Augmentation | None = None
    slot: str | None = None  # in the feature cache


class SpeechBatch(NamedTuple):
    examples: list[Example]
    audio: Tensor  # [B, samples]
    audio_lengths: Tensor
    tokens: Tensor  # [B, U]
    token_lengths: Tensor
    mask_draws: Tensor | None  # [B, masks, 2], for SpecAugment
    unreadable: list[Problem]  # requested, but not in the batch
    cached: list[tuple[str | None, Tensor | None]]  # each one's slot, and the features found there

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

    def split(self, pieces: int) -> list["SpeechBatch"]:
        if pieces == 1 or not self.examples:
            return [self] if self.examples else []
        by_length = self.audio_lengths.argsort(stable=True)
        return [self.select(rows) for rows in by_length.tensor_split(min(pieces, len(by_length)))]


def pad(rows: Sequence[np.ndarray | list[int]], dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    padded = np.zeros((len(rows), max(map(len, rows), default=0)), _ARRAY_TYPES[dtype])
    for place, row in zip(padded, rows, strict=True):
        place[: len(row)] = row
    return torch.from_numpy(padded), torch.tensor([len(row) for row in rows], dtype=torch.int64)


def _waveform(request: Request, config: FeaturesConfig) -> np.ndarray:
    example = request.example
    augmentation = request.augmentation
    rate = config.sample_rate
    speed = augmentation.speed if augmentation else 1.0
    samples = read_audio(example.audio, rate, example.offset, example.duration, speed)
    if config.trim_silence:
        samples = samples[sounding(samples)]
    return add_surroundings(samples, rate, augmentation) if augmentation else samples


def load_batch(requests: list[Request], config: FeaturesConfig) -> SpeechBatch:
    """The audio of an utterance whose features are cached is not read."""
    loaded = []
    waveforms = []
    lengths = []
    cached = []
    unreadable = []
    for request in requests:
        found = read_features(request.slot) if request.slot else None
        try:
            waveforms.append(np.zeros(0, np.float32) if found else _waveform(request, config))
        except ElocuteError as error:
            unreadable.append(Problem(request.example.origin, str(error)))
            continue
        loaded.append(request)
        lengths.append(found[1] if found else len(waveforms[-1]))
        cached.append((request.slot, found[0] if found else None))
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
