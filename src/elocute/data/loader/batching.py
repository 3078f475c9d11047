"""Examples -> padded tensors."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from elocute.data.audio.augment import Augmentation, add_noise_and_reverb
from elocute.data.audio.noises import synthetic_noise
from elocute.data.audio.reading import non_silent_span, read_audio
from elocute.data.example import Example, Problem
from elocute.data.loader.feature_cache import read_features
from elocute.data.loader.padding import pad
from elocute.data.loader.windows import WindowContents, WindowPlan, fill_window, unpadded_contents
from elocute.data.targets import Conditioning, Omissions, Targets
from elocute.nn.static_shapes import static_rows, static_size
from elocute.runtime.errors import DataUnavailable, ElocuteError

_NO_SAMPLES = np.zeros(0, np.float32)
_MOST_THREADS = 8


class Request(NamedTuple):
    """All that a worker needs to load one utterance."""

    example: Example
    tokens: list[int]
    augmentation: Augmentation | None = None
    slot: str | None = None  # in the feature cache
    window: WindowPlan = WindowPlan()
    following: tuple["Request", ...] = ()  # in that window
    conditioning: Conditioning = Conditioning()
    omissions: Omissions = Omissions()
    is_rehearsed: bool = False  # a teacher says what to make of it; its tokens are only inputs
    is_reversed: bool = False  # it is played backwards


class CacheEntry(NamedTuple):
    """An utterance's place in the feature cache."""

    slot: str | None  # None if it is not to be cached
    features: Tensor | None  # None if the slot is empty


def _rows_of(audio: Tensor, rows: Tensor) -> Tensor:
    """Pinned if `audio` is, so that it is not copied once more on its way to a GPU."""
    chosen = torch.empty(len(rows), audio.shape[1], pin_memory=audio.is_pinned())
    return torch.index_select(audio, 0, rows, out=chosen)


class SpeechBatch(NamedTuple):
    examples: list[Example]
    audio: Tensor  # [B, samples]
    audio_lengths: Tensor
    tokens: Tensor  # [B, U]
    token_lengths: Tensor
    mask_draws: Tensor | None  # [B, masks, 2], for SpecAugment
    unreadable: list[Problem]  # requested, but not in the batch
    cached: list[CacheEntry]
    windows: list[WindowContents]
    conditioning: list[Conditioning]
    omissions: list[Omissions]
    is_rehearsed: Tensor  # bool [B]
    fits: Mapping[str, Tensor]  # bool [B], for each auxiliary head: the rows with enough frames
    filler: int = 0  # rows at the end that only give the batch its shape
    depth: int = 0  # how many of the encoder's blocks the features in `cached` have been through

    def select(self, rows: Tensor) -> "SpeechBatch":
        """Some of the utterances, with no more padding than they need."""
        audio_lengths = self.audio_lengths[rows]
        token_lengths = self.token_lengths[rows]
        indices = rows.tolist()
        return SpeechBatch(
            [self.examples[row] for row in indices],
            _rows_of(self.audio[:, : max(audio_lengths.tolist(), default=0)], rows),
            audio_lengths,
            self.tokens[rows, : max(token_lengths.tolist(), default=0)],
            token_lengths,
            None if self.mask_draws is None else self.mask_draws[rows],
            [],
            [self.cached[row] for row in indices],
            [self.windows[row] for row in indices],
            [self.conditioning[row] for row in indices],
            [self.omissions[row] for row in indices],
            self.is_rehearsed[rows],
            {kind: fits[rows] for kind, fits in self.fits.items()},
            depth=self.depth,
        )

    def padded_statically(self, chips: int) -> "SpeechBatch":
        """For a compiler: rows and tokens are rounded up. The filler repeats the first row."""
        count = len(self.examples)
        filler = static_rows(count, chips) - count
        batch = self.select(functional.pad(torch.arange(count), (0, filler)))
        width = batch.tokens.shape[1]
        tokens = functional.pad(batch.tokens, (0, static_size(width) - width))
        return batch._replace(tokens=tokens, filler=filler)

    @property
    def is_real(self) -> Tensor:
        """bool [B]: the rows that are no filler."""
        return torch.arange(len(self.examples)) < len(self.examples) - self.filler

    @property
    def targets(self) -> Targets:
        spans = [window.spans for window in self.windows]
        return Targets(self.tokens, self.token_lengths, self.conditioning, spans, self.omissions)

    def split(self, count: int) -> list["SpeechBatch"]:
        if not self.examples:
            return []
        if count == 1:
            return [self]
        by_length = self.audio_lengths.argsort(stable=True)
        return [self.select(rows) for rows in by_length.tensor_split(min(count, len(by_length)))]


def raise_if_outage(error: ElocuteError, example: Example) -> None:
    """Leaving out audio that is only away would change the result, so the run waits for it."""
    if isinstance(error, DataUnavailable):
        raise DataUnavailable(f"{example.origin}: {error}") from None


def _waveform(request: Request, rate: int, trim_silence: bool) -> np.ndarray:
    example = request.example
    augmentation = request.augmentation
    speed = augmentation.speed if augmentation else 1.0
    samples = read_audio(
        example.audio, rate, example.offset, example.duration, speed, example.channel
    )
    if trim_silence:
        samples = samples[non_silent_span(samples)]
    if request.is_reversed:
        return samples[::-1].copy()
    if request.window.noise_seed is not None:
        return synthetic_noise(request.window.noise_seed, len(samples), rate)
    return add_noise_and_reverb(samples, rate, augmentation) if augmentation else samples


class _Row(NamedTuple):
    request: Request
    samples: np.ndarray
    length: int
    tokens: list[int]
    cached: CacheEntry
    window: WindowContents


def _load_row(request: Request, rate: int, trim_silence: bool) -> _Row:
    """The audio of an utterance whose features are cached is not read."""
    stored = read_features(request.slot) if request.slot else None
    samples = _NO_SAMPLES if stored else _waveform(request, rate, trim_silence)
    features, length = stored or (None, len(samples))
    cached = CacheEntry(request.slot, features)
    window = request.window
    if not window.seconds:
        contents = unpadded_contents(window, length / rate, request.tokens)
        return _Row(request, samples, length, request.tokens, cached, contents)
    utterances = [(samples, request.tokens)]
    for other in request.following:
        try:
            utterances.append((_waveform(other, rate, trim_silence), other.tokens))
        except ElocuteError as error:  # it is reported when its own turn comes
            raise_if_outage(error, other.example)
    samples, tokens, contents = fill_window(window, window.seconds, utterances, rate)
    return _Row(request, samples, len(samples), tokens, cached, contents)


def load_batch(requests: list[Request], sample_rate: int, trim_silence: bool) -> SpeechBatch:
    def load(request: Request) -> _Row | Problem:
        try:
            return _load_row(request, sample_rate, trim_silence)
        except ElocuteError as error:
            raise_if_outage(error, request.example)
            return Problem(request.example.origin, str(error))

    # Decoders let go of the GIL, and the model's threads are idle meanwhile. A worker has one.
    threads = min(torch.get_num_threads(), sum(not x.slot for x in requests), _MOST_THREADS)
    with ThreadPoolExecutor(max(threads, 1)) as pool:
        loaded = list(pool.map(load, requests) if threads > 1 else map(load, requests))
    rows = [x for x in loaded if isinstance(x, _Row)]
    unreadable = [x for x in loaded if isinstance(x, Problem)]
    draws = [row.request.augmentation.draws for row in rows if row.request.augmentation]
    return SpeechBatch(
        [row.request.example for row in rows],
        pad([row.samples for row in rows], torch.float32)[0],
        torch.tensor([row.length for row in rows], dtype=torch.int64),
        *pad([row.tokens for row in rows], torch.int64),
        torch.from_numpy(np.stack(draws)) if draws else None,
        unreadable,
        [row.cached for row in rows],
        [row.window for row in rows],
        [row.request.conditioning for row in rows],
        [row.request.omissions for row in rows],
        torch.tensor([row.request.is_rehearsed for row in rows], dtype=torch.bool),
        fits={},
    )
