"""Recognition while the audio is still arriving."""

from collections.abc import Iterable, Iterator
from typing import cast

import numpy as np
import soxr
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from elocute.data.audio.samples import as_block
from elocute.runtime.errors import ElocuteError
from elocute.runtime.messages import log
from elocute.speech.decode.clips import ClipDecoder
from elocute.speech.decode.segmenting import Clip, cut_at_pauses, cut_out_speech
from elocute.speech.decode.transcript import Transcript
from elocute.speech.decode.words import Word
from elocute.speech.encoder import Chunking
from elocute.speech.frontend import FeatureStream
from elocute.speech.model import SpeechModel
from elocute.speech.search.base import Hypothesis

PAUSE_SECONDS = 1.0  # with no token, after which an utterance has ended
_LONGEST_SECONDS = 30  # then it ends before its last word


def _why_no_stream(model: SpeechModel) -> str | None:
    if not (model.encoder.chunking and model.frontend.stream()):
        return "this model needs whole utterances; train conformer-streaming"
    if model.encoder.normalizer.mode == "utterance":
        return "a stream has no mean yet; train with model.encoder.normalize=global"
    return None


def can_stream(decoder: ClipDecoder) -> bool:
    is_greedy = decoder.config.beam == 1 and not decoder.head.invents_text
    return is_greedy and not _why_no_stream(decoder.model)


class Stream:
    """Live audio. Decodes greedily, in memory that grows only with the text."""

    def __init__(
        self,
        decoder: ClipDecoder,
        sample_rate: int | None = None,
        pause_seconds: float = PAUSE_SECONDS,
    ) -> None:
        model = decoder.model
        if reason := _why_no_stream(model):
            raise ElocuteError(reason)
        if model.encoder.normalizer.mode.startswith("utterance"):
            log.warning(
                "this model normalises by each whole utterance; a stream uses the training set's "
                "statistics, so its text may differ"
            )
        self._decoder = decoder
        self._encoder = model.encoder
        self._chunking = cast(Chunking, model.encoder.chunking)
        self._features = cast(FeatureStream, model.frontend.stream())
        self._waiting = torch.zeros(self._chunking.lead, model.frontend.bins, device=model.device)
        self._feature_count = 0
        fusion = decoder.fusion if decoder.hot_words or decoder.scorer else None
        with torch.no_grad(), model.autocast():
            self._state = model.encoder.initial_state(1)
            self._search = decoder.head.start_search(1, decoder.config, fusion)
        self._hypothesis = Hypothesis([], [])
        self._pause_seconds = pause_seconds
        self._utterances: list[Transcript] = []
        self._utterances_told = 0
        # What has come since the last utterance ended.
        self._first_token = self._first_frame = 0
        self._frames = torch.zeros(0, model.encoder.width, device=model.device)
        self._resampler = None
        if sample_rate not in (None, model.sample_rate):
            self._resampler = soxr.ResampleStream(sample_rate, model.sample_rate, 1)
        self._is_finished = False

    @property
    def text(self) -> str:
        """The text so far."""
        return self._decoder.text_of(self._hypothesis.tokens)

    @property
    def words(self) -> list[Word]:
        """The words so far, with their times."""
        ended = [word for utterance in self._utterances for word in utterance.words]
        return ended + self._utterance(len(self._hypothesis.tokens), len(self._frames)).words

    def ended_utterances(self) -> list[Transcript]:
        """Those that have ended since the last call, at a pause or at `finish`."""
        new = self._utterances[self._utterances_told :]
        self._utterances_told += len(new)
        return new

    def open_utterance(self) -> tuple[float, str]:
        """The start in seconds, and the text so far, of the one that has not ended yet."""
        text = self._decoder.text_of(self._hypothesis.tokens[self._first_token :])
        return self._first_frame * self._decoder.model.frame_seconds, text

    def _utterance(self, after_token: int, frame_count: int) -> Transcript:
        decoder, whole = self._decoder, self._hypothesis
        part = slice(self._first_token, after_token)
        tokens, starts, ends = whole.tokens[part], whole.frames[part], whole.ends[part]
        within = Hypothesis(tokens, [frame - self._first_frame for frame in starts])
        with decoder.model.autocast():
            log_probs = decoder.scored(within, self._frames[:frame_count]).log_probs
        timed = Hypothesis(tokens, starts, ends=ends, log_probs=log_probs)
        words = decoder.words_of(timed, self._first_frame + frame_count)
        return Transcript(decoder.text_of(tokens), words, [], whole.language)

    def _end_utterance(self, after_token: int, frame_count: int) -> None:
        if (utterance := self._utterance(after_token, frame_count)).text:
            self._utterances.append(utterance)
        self._first_token = after_token
        self._first_frame += frame_count
        self._frames = self._frames[frame_count:]

    def _look_for_end(self) -> None:
        seconds = self._decoder.model.frame_seconds
        tokens, starts = self._hypothesis[:2]
        now = self._first_frame + len(self._frames)
        if len(tokens) == self._first_token or (now - starts[-1]) * seconds >= self._pause_seconds:
            self._end_utterance(len(tokens), len(self._frames))
        elif len(self._frames) * seconds >= _LONGEST_SECONDS:
            later = range(self._first_token + 1, len(tokens))
            on_new_frame = [i for i in later if starts[i - 1] < starts[i]]
            new_words = [i for i in on_new_frame if self._decoder.word_timer.starts_word[tokens[i]]]
            if cuts := new_words or on_new_frame:
                self._end_utterance(cuts[-1], starts[cuts[-1]] - self._first_frame)

    def accept(self, samples: ArrayLike) -> str:
        """Takes mono samples, as floats in [-1, 1] or as int16; returns the text so far."""
        self.feed(as_block(samples))
        return self.text

    def finish(self) -> str:
        """Decodes what is left, and returns the whole text."""
        self.feed(np.zeros(0, np.float32), is_last=True)
        return self.text

    @torch.no_grad()
    def feed(self, samples: np.ndarray, is_last: bool = False) -> None:
        """As `accept`, without the text so far, which takes longer as it grows."""
        if self._is_finished:
            raise ValueError("the stream is finished; start another")
        self._is_finished = is_last
        if self._resampler:
            samples = self._resampler.resample_chunk(samples, is_last)
        encoder = self._encoder
        window, shift, _ = self._chunking
        features = self._features.accept(torch.from_numpy(samples), is_last)
        normalized = encoder.normalizer.by_training_set(features.to(self._waiting.device))
        self._waiting = torch.cat([self._waiting, normalized])
        self._feature_count += len(features)
        while len(self._waiting) >= window:
            self._decode(self._waiting[:window])
            self._waiting = self._waiting[shift:]
        if not is_last:
            return
        frame_count = encoder.output_lengths(torch.tensor(self._feature_count))
        if frame_count > self._first_frame + len(self._frames):
            self._decode(self._waiting)
        self._end_utterance(len(self._hypothesis.tokens), len(self._frames))

    def _decode(self, window: Tensor) -> None:
        with self._decoder.model.autocast():
            encoded, *state = self._encoder.step(window[None], *self._state)
            lengths = torch.tensor([encoded.shape[1]], device=encoded.device)
            (self._hypothesis,) = self._search.advance(encoded, lengths)
        self._state = tuple(state)
        self._frames = torch.cat([self._frames, encoded[0]])
        self._look_for_end()


def live_utterances(decoder: ClipDecoder, blocks: Iterable[np.ndarray]) -> Iterator[Transcript]:
    """Each as soon as it has ended, with any model. The blocks are at the model's rate."""
    if can_stream(decoder):
        stream = Stream(decoder)
        for block in blocks:
            stream.feed(block)
            yield from stream.ended_utterances()
        stream.finish()
        yield from stream.ended_utterances()
        return
    rate = decoder.model.sample_rate
    cut = cut_out_speech if decoder.config.vad else cut_at_pauses
    for start, samples in cut(blocks, rate, decoder.segment_seconds):
        (transcript,) = decoder.from_clips([Clip("the live audio", start, samples, rate)])
        if transcript.text:
            yield transcript
