"""Recognition while the audio is still arriving."""

import numpy as np
import soxr
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from elocute.data.features import Filterbank
from elocute.data.subtitles import Word
from elocute.errors import ElocuteError
from elocute.messages import log
from elocute.models.greedy import GreedySearch
from elocute.models.transducer import Transducer
from elocute.tasks.asr.decoder import Decoder


class _FeatureStream:
    """Gives the whole file's frames, by computing a few more at each end and dropping them."""

    def __init__(self, filterbank: Filterbank) -> None:
        self._filterbank = filterbank
        self._hop = filterbank.hop
        self._margin = filterbank.frame_size // filterbank.hop + 1
        self._held = filterbank.window.new_zeros(0)
        self._first_frame = self._frames_done = 0

    def accept(self, samples: Tensor, is_last: bool) -> Tensor:
        self._held = torch.cat([self._held, samples.to(self._held)])
        if len(self._held) < (1 if is_last else 2 * self._margin * self._hop):
            return self._held.new_zeros(0, self._filterbank.bins)
        length = torch.tensor([len(self._held)], device=self._held.device)
        features, count = self._filterbank(self._held[None], length, self._first_frame * self._hop)
        end = int(count) - (0 if is_last else self._margin)
        ready = features[0, self._frames_done - self._first_frame : end]
        self._frames_done += len(ready)
        passed = max(self._frames_done - self._margin - self._first_frame, 0)
        self._held = self._held[passed * self._hop :]
        self._first_frame = self._first_frame + passed
        return ready


class Stream:
    """One utterance. Decodes greedily, in memory that grows only with the text."""

    def __init__(self, model: Transducer, sample_rate: int | None = None) -> None:
        normalize = model.config.model.encoder.normalize
        features = model.config.features
        chunking = model.encoder.chunking
        if not chunking or not isinstance(model.frontend, Filterbank) or features.kind == "tfasr":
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
        self._model = model
        self._chunking = chunking
        self._decoder = Decoder(model)
        self._features = _FeatureStream(model.frontend)
        self._waiting = model.frontend.window.new_zeros(0, model.frontend.bins)
        self._state = model.encoder.initial_state(1)
        self._search = GreedySearch(model, model.config.decode, 1)
        self._frames = 0
        self._resampler = None
        if sample_rate not in (None, model.sample_rate):
            self._resampler = soxr.ResampleStream(sample_rate, model.sample_rate, 1)
        self._is_finished = False

    @property
    def text(self) -> str:
        return self._model.tokenizer.decode(self._search.hypotheses[0].tokens)

    @property
    def words(self) -> list[Word]:
        return self._decoder.words(self._search.hypotheses[0], self._frames)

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
        encoder = self._model.encoder
        window, shift = self._chunking
        features = self._features.accept(torch.from_numpy(samples), is_last)
        normalized = (features - encoder.normalizer.mean) / encoder.normalizer.deviation
        self._waiting = torch.cat([self._waiting, normalized])
        while len(self._waiting) >= window:
            self._decode(self._waiting[:window])
            self._waiting = self._waiting[shift:]
        if is_last and encoder.output_lengths(torch.tensor(len(self._waiting))):
            self._decode(self._waiting)
        return self.text

    def _decode(self, window: Tensor) -> None:
        encoded, *state = self._model.encoder.step(window[None], *self._state)
        self._state = tuple(state)
        self._frames = self._frames + encoded.shape[1]
        self._search.advance(encoded, torch.tensor([encoded.shape[1]], device=encoded.device))
