"""A recogniser's decoder as the commands' options ask for it, and transcribing."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypedDict, Unpack, cast

import numpy as np
from numpy.typing import ArrayLike

from elocute.config.section import revised
from elocute.data.audio.reading import resampled
from elocute.data.audio.recordings import Audio, recordings_of
from elocute.data.audio.samples import as_block
from elocute.io.files import expand_home
from elocute.run.loading import ModelOrRun, expect_method, opened, origin_of
from elocute.runtime.errors import ElocuteError
from elocute.speech.asr.config import AsrConfig
from elocute.speech.asr.recognizer import Recognizer
from elocute.speech.decode.listening import utterances_in
from elocute.speech.decode.punctuating import punctuated
from elocute.speech.decode.transcriber import Decoder
from elocute.speech.decode.transcript import Transcript
from elocute.speech.search.fusion import Weights

_BEAM_FOR_RESCORING = 8


class DecodeOptions(TypedDict, total=False):
    """How a recogniser decodes. These are keyword arguments wherever it says `**decoding`."""

    beam: int | None
    """Hypotheses to keep. By default, the run's `decode.beam`."""
    hot_words: Sequence[str] | None
    """Words and phrases to favour."""
    head: str | None
    """Which head decodes, such as "ctc"."""
    language: str | None
    """For Whisper or MMS, what is spoken, such as "fr"."""
    translate: bool | None
    """For Whisper, write English whatever is spoken."""
    prompt: str | None
    """For Whisper, text that suggests names and a style."""
    vad: bool | None
    """If false, long audio is cut by loudness, and none of it is left out."""
    lm: str | Path | None
    """The ARPA file of an n-gram model. It implies a beam search, unless `beam` is 1."""
    lm_weight: float | None
    """Its weight. If not given, it is tuned on the run's validation data, or has a default."""
    lm_bonus: float | None
    """What each word earns beside it. Likewise."""
    rescore: ModelOrRun | None
    """A pretrained model that re-ranks each beam."""
    rescore_weight: float | None
    """Its weight. If not given, it is tuned on the run's validation data."""


def recognizer_config(model: Recognizer, purpose: str) -> AsrConfig:
    expect_method(model, "recognize", purpose, "a recogniser")
    return cast(AsrConfig, origin_of(model).config)


def _with_ngrams(decoder: Decoder, config: AsrConfig, options: DecodeOptions) -> Decoder:
    file, given = options.get("lm"), (options.get("lm_weight"), options.get("lm_bonus"))
    if file is None:
        if given != (None, None):
            raise ElocuteError("--lm-weight and --lm-bonus need --lm FILE")
        return decoder
    if not all(math.isfinite(x or 0) for x in given) or (given[0] or 0) < 0:
        raise ElocuteError("--lm-weight and --lm-bonus must be numbers, and the weight at least 0")
    # Tuning brings in scoring, which plain transcribing does without.
    from elocute.speech.decode.lm_weights import tuned_weights
    from elocute.speech.search.ngrams.reading import read_scorer

    scorer = read_scorer(expand_home(file), decoder.tokenizer, decoder.model.device)
    weight, bonus = given
    usual = decoder.head.lm_weights
    if weight is None:
        usual = tuned_weights(decoder, scorer, expand_home(file), config.data)
        weight = usual.weight
    if bonus is None:
        bonus = usual.bonus * weight / usual.weight if weight else 0.0
    return decoder.with_language_model(scorer, Weights(weight, bonus))


def _with_rescoring(
    decoder: Decoder, config: AsrConfig, rescore: ModelOrRun, weight: float | None
) -> Decoder:
    from elocute.speech.decode.rescoring import rescorer, tuned_weight

    with opened(rescore, str(decoder.model.device)) as language:
        expect_method(language, "pseudo_log_likelihoods", "--rescore", "a pretrained model")
    if weight is None:
        file = origin_of(decoder.model).run / "rescoring.json"
        weight = tuned_weight(decoder, language, config.data, file)
    return decoder.with_rescoring(rescorer(language, weight))


def build_decoder(model: Recognizer, config: AsrConfig, options: DecodeOptions) -> Decoder:
    if unknown := options.keys() - DecodeOptions.__annotations__.keys():
        raise TypeError(f"there is no argument {min(unknown)!r}")
    keys: dict[str, Any] = {
        k: x for k, x in options.items() if k in type(config.decode).model_fields
    }
    decode = revised(config.decode, **keys)
    rescore, rescore_weight = options.get("rescore"), options.get("rescore_weight")
    if rescore is None and rescore_weight is not None:
        raise ElocuteError("--rescore-weight needs --rescore RUN")
    if rescore is not None and decode.beam == 1:
        decode = revised(decode, beam=_BEAM_FOR_RESCORING)
    if options.get("lm") and decode.beam == 1 and not options.get("beam"):
        decode = revised(decode, beam=model.head(decode.head).lm_beam)
    decoder = _with_ngrams(model.decoder(decode), config, options)
    return decoder if rescore is None else _with_rescoring(decoder, config, rescore, rescore_weight)


def punctuation(model: ModelOrRun | None, decoder: Decoder) -> Callable[[Transcript], Transcript]:
    """Without a model, transcripts stay as they are."""
    if model is None:
        return lambda transcript: transcript
    with opened(model, str(decoder.model.device)) as punctuator:
        expect_method(punctuator, "punctuate", "--punctuate", "a model of the recipe punctuation")
    return functools.partial(punctuated, model=punctuator)


def transcribe(
    model: ModelOrRun,
    audio: Iterable[Audio],
    *,
    sample_rate: int | None = None,
    channel: int | None = None,
    punctuate: ModelOrRun | None = None,
    **decoding: Unpack[DecodeOptions],
) -> list[Transcript]:
    """As `Recognizer.recognize`, with all of `DecodeOptions`, such as a language model.

    Args:
        channel: which one to take, from 0. By default they are averaged.
        punctuate: a model that restores punctuation and capitals.
    """
    with opened(model, language=decoding.get("language")) as recognizer:
        decoder = build_decoder(recognizer, recognizer_config(recognizer, "transcribe"), decoding)
        rate = sample_rate or recognizer.sample_rate
        finished = punctuation(punctuate, decoder)
        return list(map(finished, decoder.from_recordings(recordings_of(audio, rate, channel))))


def listen(
    model: ModelOrRun,
    blocks: Iterable[ArrayLike],
    *,
    sample_rate: int | None = None,
    punctuate: ModelOrRun | None = None,
    **decoding: Unpack[DecodeOptions],
) -> Iterator[Transcript]:
    """Yields each utterance of live audio as soon as it has ended. The model need not stream.

    Args:
        blocks: mono samples, as floats in [-1, 1] or as int16.
        sample_rate: theirs. By default, the model's.
        punctuate: as for `transcribe`.
    """
    with opened(model, language=decoding.get("language")) as recognizer:
        decoder = build_decoder(recognizer, recognizer_config(recognizer, "listen"), decoding)
        rate = recognizer.sample_rate
        samples: Iterable[np.ndarray] = map(as_block, blocks)
        heard = resampled(((x, sample_rate or rate) for x in samples), rate)
        yield from map(punctuation(punctuate, decoder), utterances_in(decoder, heard))
