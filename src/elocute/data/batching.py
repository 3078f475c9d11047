"""Examples -> padded tensors."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from elocute.data.audio import read_audio
from elocute.data.augment import Augmentation
from elocute.data.example import Example, Problem
from elocute.errors import ElocuteError


class Request(NamedTuple):
    """All that a worker needs to load one utterance."""

    example: Example
    tokens: list[int]
    augmentation: Augmentation | None = None


class SpeechBatch(NamedTuple):
    examples: list[Example]
    audio: Tensor  # [B, samples]
    audio_lengths: Tensor
    tokens: Tensor  # [B, U]
    token_lengths: Tensor
    mask_draws: Tensor | None  # [B, masks, 2], for SpecAugment
    unreadable: list[Problem]  # requested, but not in the batch

    def select(self, rows: Tensor) -> "SpeechBatch":
        """Some of the utterances, with no more padding than they need."""
        audio_lengths, token_lengths = self.audio_lengths[rows], self.token_lengths[rows]
        return SpeechBatch(
            [self.examples[row] for row in rows.tolist()],
            self.audio[rows, : max(audio_lengths.tolist(), default=0)],
            audio_lengths,
            self.tokens[rows, : max(token_lengths.tolist(), default=0)],
            token_lengths,
            None if self.mask_draws is None else self.mask_draws[rows],
            [],
        )


def pad(rows: Sequence[np.ndarray | list[int]], dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    tensors = [torch.as_tensor(row, dtype=dtype) for row in rows]
    padded = pad_sequence(tensors, batch_first=True) if tensors else torch.zeros(0, 0, dtype=dtype)
    return padded, torch.tensor([len(row) for row in rows], dtype=torch.int64)


def load_batch(requests: list[Request], sample_rate: int) -> SpeechBatch:
    loaded, waveforms, unreadable = [], [], []
    for request in requests:
        example, _, augmentation = request
        speed = augmentation.speed if augmentation else 1.0
        try:
            waveforms.append(
                read_audio(example.audio, sample_rate, example.offset, example.duration, speed)
            )
            loaded.append(request)
        except ElocuteError as error:
            unreadable.append(Problem(example.origin, str(error)))
    draws = [request.augmentation.draws for request in loaded if request.augmentation]
    return SpeechBatch(
        [request.example for request in loaded],
        *pad(waveforms, torch.float32),
        *pad([request.tokens for request in loaded], torch.int64),
        torch.from_numpy(np.stack(draws)) if draws else None,
        unreadable,
    )
