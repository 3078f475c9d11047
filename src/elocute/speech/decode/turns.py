"""Live audio that is pushed in block by block -> turns, each told as it starts, grows and ends.

A turn ends at a pause or, if no length of pause is given, only when the caller finishes it.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from elocute.data.audio.recordings import ArrayRecording
from elocute.data.words import join_words
from elocute.runtime.errors import ElocuteError
from elocute.speech.decode.clips import ClipDecoder
from elocute.speech.decode.recordings import transcribe_long
from elocute.speech.decode.segmenting import Clip, SpeechCutter
from elocute.speech.decode.streaming import Stream, can_stream
from elocute.speech.decode.transcript import Transcript

_NAME = "the live audio"
_STEP_SECONDS = 0.02  # less than any model's chunk, so that no pause goes unseen
MOST_HELD_SECONDS = 600


class Started(NamedTuple):
    seconds: float


class Grown(NamedTuple):
    text: str  # what is new, with any space before it


class Ended(NamedTuple):
    seconds: float


class Transcribed(NamedTuple):
    """A turn's last event."""

    text: str
    language: str | None = None


TurnEvent = Started | Grown | Ended | Transcribed


class Turns:
    """Samples are at the model's rate. Times count from the first that this object was given."""

    def __init__(self, decoder: ClipDecoder) -> None:
        self.decoder = decoder
        self._rate = decoder.model.sample_rate

    def feed(self, samples: np.ndarray, is_last: bool = False) -> Iterator[TurnEvent]:
        raise NotImplementedError


def _whole(transcript: Transcript) -> Iterator[TurnEvent]:
    if transcript.text:
        yield Grown(transcript.text)
    yield Transcribed(transcript.text, transcript.language)


class _HeldTurn(Turns):
    """One turn, which is decoded as a file is when all of it has come."""

    def __init__(self, decoder: ClipDecoder) -> None:
        super().__init__(decoder)
        self._held = bytearray()

    def feed(self, samples: np.ndarray, is_last: bool = False) -> Iterator[TurnEvent]:
        count = (len(self._held) + samples.nbytes) // samples.itemsize
        if count > MOST_HELD_SECONDS * self._rate and not is_last:
            raise ElocuteError(f"a turn holds at most {MOST_HELD_SECONDS} s; commit it sooner")
        self._held += samples.tobytes()
        if is_last:
            yield Started(0.0)
            yield Ended(count / self._rate)
            yield from _whole(self._transcribe(np.frombuffer(self._held, np.float32)))

    def _transcribe(self, samples: np.ndarray) -> Transcript:
        if len(samples) > self.decoder.whole_seconds * self._rate:
            return transcribe_long(self.decoder, ArrayRecording(_NAME, samples, self._rate))
        return self.decoder.from_clips([Clip(_NAME, 0.0, samples, self._rate)])[0]


class _DetectedTurns(Turns):
    """The voice activity detector finds each turn, which is decoded once it has ended."""

    def __init__(self, decoder: ClipDecoder, pause_seconds: float) -> None:
        super().__init__(decoder)
        self._cutter = SpeechCutter(self._rate, decoder.segment_seconds, pause_seconds)
        self._has_started = False

    def feed(self, samples: np.ndarray, is_last: bool = False) -> Iterator[TurnEvent]:
        self._cutter.add(samples)
        for start, speech in self._cutter.segments(is_last):
            if not self._has_started:
                yield Started(start)
            self._has_started = False
            clip = Clip(_NAME, start, speech, self._rate)
            yield Ended(start + clip.seconds)
            yield from _whole(self.decoder.from_clips([clip])[0])
        if not (self._has_started or is_last):
            begun = self._cutter.speech_start()
            self._has_started = begun is not None
            if begun is not None:
                yield Started(begun)


class _StreamedTurns(Turns):
    """A streaming model gives its text while the turn goes on. A pause is a time with no token."""

    def __init__(self, decoder: ClipDecoder, pause_seconds: float | None) -> None:
        super().__init__(decoder)
        self._ends_at_pauses = pause_seconds is not None
        self._stream = Stream(decoder, pause_seconds=pause_seconds or math.inf)
        self._count = 0  # of all samples
        self._settled = ""  # of this turn: the stream cuts a long one into utterances
        self._told = ""

    def feed(self, samples: np.ndarray, is_last: bool = False) -> Iterator[TurnEvent]:
        size = round(_STEP_SECONDS * self._rate)
        for start in range(0, len(samples), size):
            yield from self._step(samples[start : start + size], is_last=False)
        if is_last:
            yield from self._step(samples[:0], is_last=True)

    def _step(self, samples: np.ndarray, is_last: bool) -> Iterator[TurnEvent]:
        self._stream.feed(samples, is_last)
        self._count += len(samples)
        ended = self._stream.ended_utterances()
        self._settled = join_words([self._settled, *(x.text for x in ended)])
        start, open_text = self._stream.open_utterance()
        text = join_words([self._settled, open_text.rstrip("\ufffd")])  # part of a character
        if text and not self._told:
            yield Started(ended[0].words[0].start if ended and ended[0].words else start)
        if len(text) > len(self._told):
            yield Grown(text[len(self._told) :])
            self._told = text
        if text and (is_last or (self._ends_at_pauses and not open_text)):
            yield Ended(self._count / self._rate)
            yield Transcribed(text)
            self._settled = self._told = ""


def start_turns(decoder: ClipDecoder, pause_seconds: float | None) -> Turns:
    if can_stream(decoder):
        return _StreamedTurns(decoder, pause_seconds)
    if pause_seconds is None:
        return _HeldTurn(decoder)
    return _DetectedTurns(decoder, pause_seconds)
