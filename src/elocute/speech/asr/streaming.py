"""Recognition while the audio is still arriving."""

import numpy as np
import soxr
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from elocute.data.subtitles import Word
from elocute.errors import ElocuteError
from elocute.messages import log
from elocute.speech.asr.decoder import Decoder
from elocute.speech.search import Hypothesis


class Stream:
    """One utterance. Decodes greedily, in memory that grows only with the text."""

    def __init__(self, decoder: Decoder, sample_rate: int | None = None) -> None:
        model = decoder.model
        normalize = model.encoder.normalizer.mode
        chunking = model.encoder.chunking
        features = model.frontend.stream()
        if not (chunking and features):
            raise ElocuteError("this model needs whole utterances; train conformer-streaming")
        if normalize == "utterance":
            raise ElocuteError(
                "a stream has no mean yet; train with model.encoder.normalize=global"
            )
        if normalize.startswith("utterance"):
            log.warning(
                "this model normalises by each whole utterance; a stream uses the training set's "
                "statistics, so its text may differ"
            )
        self._decoder = decoder
        self._encoder = model.encoder
        self._chunking = chunking
        self._features = features
        self._waiting = torch.zeros(0, model.frontend.bins, device=model.device)
        self._state = model.encoder.initial_state(1)
        with model.autocast():
            self._search = decoder.head.start_search(1, decoder.config)
        self._hypothesis = Hypothesis([], [])
        self._frames = 0
        self._resampler = None
        if sample_rate not in (None, model.sample_rate):
            self._resampler = soxr.ResampleStream(sample_rate, model.sample_rate, 1)
        self._is_finished = False

    @property
    def text(self) -> str:
        """The text so far."""
        return self._decoder.tokenizer.decode(self._hypothesis.tokens)

    @property
    def words(self) -> list[Word]:
        """The words so far, with their times."""
        return self._decoder.words(self._hypothesis, self._frames)

    def accept(self, samples: ArrayLike) -> str:
        """Takes mono samples, as floats in [-1, 1] or as int16; returns the text so far."""
        array = np.asarray(samples)
        array = array / 32768 if array.dtype == np.int16 else array
        if array.ndim != 1 or array.dtype.kind != "f" or not np.isfinite(array).all():
            raise ValueError("samples must be one row of finite floats, or of int16")
        return self._advance(array.astype(np.float32), is_last=False)

    def finish(self) -> str:
        """Decodes what is left, and returns the whole text."""
        return self._advance(np.zeros(0, np.float32), is_last=True)

    @torch.no_grad()
    def _advance(self, samples: np.ndarray, is_last: bool) -> str:
        if self._is_finished:
            raise ValueError("the stream is finished; start another")
        self._is_finished = is_last
        if self._resampler:
            samples = self._resampler.resample_chunk(samples, is_last)
        encoder = self._encoder
        window, shift = self._chunking
        features = self._features.accept(torch.from_numpy(samples), is_last)
        normalized = encoder.normalizer.by_training_set(features.to(self._waiting.device))
        self._waiting = torch.cat([self._waiting, normalized])
        while len(self._waiting) >= window:
            self._decode(self._waiting[:window])
            self._waiting = self._waiting[shift:]
        if is_last and encoder.output_lengths(torch.tensor(len(self._waiting))):
            self._decode(self._waiting)
        return self.text

    def _decode(self, window: Tensor) -> None:
        with self._decoder.model.autocast():
            encoded, *state = self._encoder.step(window[None], *self._state)
            lengths = torch.tensor([encoded.shape[1]], device=encoded.device)
            (self._hypothesis,) = self._search.advance(encoded, lengths)
        self._state = tuple(state)
        self._frames += encoded.shape[1]
