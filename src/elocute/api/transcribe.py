"""Transcribes recordings, or live audio."""

import contextlib
import functools
from collections.abc import Callable, Generator, Iterable, Iterator
from pathlib import Path
from typing import Any, cast

from numpy.typing import ArrayLike

from elocute.data.audio.reading import resample_blocks
from elocute.data.audio.recordings import Audio, recordings_of
from elocute.data.audio.samples import as_block
from elocute.run.loading import ModelOrRun, open_model
from elocute.runtime.errors import ElocuteError
from elocute.speech.asr.config import AsrConfig
from elocute.speech.asr.in_order import transcribe_in_order
from elocute.speech.asr.recognizer import Recognizer
from elocute.speech.decode.recordings import OnSegments
from elocute.speech.decode.streaming import live_utterances
from elocute.speech.decode.timed_segments import Segment
from elocute.speech.decode.transcript import Transcript, restore_punctuation
from elocute.speech.search.options import DecodeOptions, check_options
from elocute.speech.speakers.source import open_speakers
from elocute.task.origin import expect_method, origin_of

_AT_A_TIME = 256


def recognizer_config(model: Recognizer, purpose: str) -> AsrConfig:
    expect_method(model, "recognize", purpose, "a recogniser")
    return cast(AsrConfig, origin_of(model).config)


@contextlib.contextmanager
def open_recognizer(
    model: ModelOrRun, purpose: str, options: DecodeOptions
) -> Iterator[Recognizer]:
    """A mistake in the options is reported before the model is loaded."""
    language = check_options(options).get("language")
    with open_model(model, language=language, may_quantize=True) as recognizer:
        expect_method(recognizer, "recognize", purpose, "a recogniser")
        yield recognizer


def _punctuation(
    model: ModelOrRun | None, beside: Recognizer
) -> Callable[[Transcript], Transcript]:
    """Without a model, transcripts stay as they are."""
    if model is None:
        return lambda transcript: transcript
    with open_model(model, str(beside.device)) as punctuator:
        expect_method(punctuator, "punctuate", "--punctuate", "a model of the recipe punctuation")
    return functools.partial(restore_punctuation, model=punctuator)


def transcribe(
    model: ModelOrRun,
    audio: Iterable[Audio],
    *,
    sample_rate: int | None = None,
    channel: int | None = None,
    speakers: str | Path | None = None,
    punctuate: ModelOrRun | None = None,
    **decoding: Any,
) -> list[Transcript]:
    """As `Recognizer.recognize`, for a model that is loaded or named.

    Args:
        punctuate: a model that restores punctuation and capitals.
    """
    with open_recognizer(model, "transcribe", decoding) as recognizer:
        finish = _punctuation(punctuate, recognizer)
        heard = recognizer.recognize(
            audio, sample_rate=sample_rate, channel=channel, speakers=speakers, **decoding
        )
        return list(map(finish, heard))


def _counting_from(first: int, on_segments: OnSegments) -> OnSegments:
    return lambda index, segments: on_segments(first + index, segments)


def transcribe_each(
    model: ModelOrRun,
    audio: Iterable[Audio],
    *,
    sample_rate: int | None = None,
    channel: int | None = None,
    speakers: str | Path | None = None,
    punctuate: ModelOrRun | None = None,
    words: bool = True,
    nbest: int = 0,
    on_segments: Callable[[int, list[Segment]], None] | None = None,
    **decoding: Any,
) -> Generator[Transcript | ElocuteError, None, None]:
    """As `transcribe`, but yields the results in order as it goes, and one recording fails alone.

    In the place of a recording that cannot be read, it yields the error.

    Args:
        words: time the words. Some models take a second pass for that.
        nbest: widen the beam, so that it can give this many `alternatives`.
        on_segments: is called with a recording's index and its next segments, before its result is
            yielded. That is done for each long recording, as it is decoded, and for every one that
            has `speakers`.
    """
    with open_recognizer(model, "transcribe", decoding) as recognizer:
        finish = None if punctuate is None else _punctuation(punctuate, recognizer)
        words = words or speakers is not None or punctuate is not None
        decoder = recognizer.transcriber.decoder(decoding, words=words, nbest=nbest)
        recordings = recordings_of(audio, sample_rate or recognizer.sample_rate, channel)
        source = open_speakers(speakers, [x.name for x in recordings], channel, nbest)
        for first in range(0, len(recordings), _AT_A_TIME):
            some = recordings[first : first + _AT_A_TIME]
            listener = _counting_from(first, on_segments) if on_segments else None
            yield from transcribe_in_order(decoder, some, source, listener, finish)


def listen(
    model: ModelOrRun,
    blocks: Iterable[ArrayLike],
    *,
    sample_rate: int | None = None,
    punctuate: ModelOrRun | None = None,
    words: bool = True,
    nbest: int = 0,
    **decoding: Any,
) -> Iterator[Transcript]:
    """Yields each utterance of live audio as soon as it has ended. The model need not stream.

    The arguments that are not described here are as for `transcribe_each`.

    Args:
        blocks: mono samples, as floats in [-1, 1] or as int16.
        sample_rate: theirs. By default, the model's.
    """
    with open_recognizer(model, "listen", decoding) as recognizer:
        decoder = recognizer.transcriber.decoder(decoding, words=words, nbest=nbest)
        rate = recognizer.sample_rate
        given = ((as_block(block), sample_rate or rate) for block in blocks)
        utterances = live_utterances(decoder, resample_blocks(given, rate))
        yield from map(_punctuation(punctuate, recognizer), utterances)
