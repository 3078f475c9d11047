"""The whole recogniser: audio in, text out."""

import os
from collections.abc import Iterable, Iterator

import numpy as np
import torch
from torch import Tensor

from elocute.config.task import TaskConfig
from elocute.data.audio import probe, read_audio
from elocute.data.augment import spec_augment_mask
from elocute.data.batching import pad
from elocute.data.features import Filterbank
from elocute.data.sampler import batch_ends
from elocute.data.tokenizers import Tokenizer
from elocute.errors import ElocuteError
from elocute.models.conformer import subsampled_lengths
from elocute.models.decoding import greedy_search
from elocute.models.transducer import Transducer

_INFERENCE_BATCH_SECONDS = 200


def inference_batches(seconds: np.ndarray) -> list[np.ndarray]:
    """Indices, grouped by length."""
    order = np.argsort(-seconds, kind="stable")
    return np.split(order, batch_ends(seconds[order], None, _INFERENCE_BATCH_SECONDS))[:-1]


class Recognizer(Transducer):
    def __init__(self, config: TaskConfig, tokenizer: Tokenizer) -> None:
        super().__init__(config, len(tokenizer))
        self.config, self.tokenizer = config, tokenizer
        self.filterbank = Filterbank(config.features.sample_rate, config.features.mel_bins)

    @property
    def sample_rate(self) -> int:
        return self.filterbank.sample_rate

    @property
    def device(self) -> torch.device:
        return self.filterbank.window.device

    def forward(
        self, audio: Tensor, lengths: Tensor, mask_draws: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Samples [B, N] at `sample_rate` -> encoder frames [B, T, width], and their lengths."""
        audio, lengths = (x.to(self.device, non_blocking=True) for x in (audio, lengths))
        features, frames = self.filterbank(audio, lengths)
        masked = None
        if mask_draws is not None:
            draws = mask_draws.to(self.device, non_blocking=True)
            masked = spec_augment_mask(features.shape, frames, draws, self.config.augment)
        return self.encoder(features, frames, masked)

    def encoded_lengths(self, sample_counts: Tensor) -> Tensor:
        return subsampled_lengths(self.filterbank.frame_counts(sample_counts))

    def decode(self, encoded: Tensor, lengths: Tensor) -> list[str]:
        limit = self.config.decode.max_symbols_per_frame
        found = greedy_search(self, encoded, lengths, limit, self.tokenizer.unknown)
        return [self.tokenizer.decode(tokens) for tokens in found]

    @torch.no_grad()
    def transcribe(self, paths: Iterable[str | os.PathLike[str]]) -> list[str]:
        """The text of each audio file, whatever its rate and channels."""
        if isinstance(paths, str | os.PathLike):
            raise TypeError("transcribe takes a list of paths: write transcribe([path])")
        names = [os.fspath(path) for path in paths]
        texts = [""] * len(names)
        for batch in inference_batches(np.array([probe(name)[0] for name in names])):
            waveforms = list(self._read(names[index] for index in batch))
            decoded = self.decode(*self(*pad(waveforms, torch.float32)))
            for index, text in zip(batch, decoded, strict=True):
                texts[index] = text
        return texts

    def _read(self, names: Iterable[str]) -> Iterator[np.ndarray]:
        for name in names:
            samples = read_audio(name, self.sample_rate)
            if not np.isfinite(samples).all():
                raise ElocuteError(f"{name} holds samples that are not numbers; export it again")
            yield samples
