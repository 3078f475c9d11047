"""A recogniser's decoder as the commands' options ask for it, and transcribing."""

from collections.abc import Iterable, Sequence
from typing import cast

from elocute.config.section import revised
from elocute.data.recordings import Audio, recordings_of
from elocute.errors import ElocuteError
from elocute.run.loading import ModelOrRun, expect_method, opened, origin_of
from elocute.speech.asr.config import AsrConfig
from elocute.speech.asr.decoder import Decoder
from elocute.speech.asr.recognizer import Recognizer
from elocute.speech.asr.transcript import Transcript


def recognizer_config(model: Recognizer, purpose: str) -> AsrConfig:
    expect_method(model, "recognize", purpose, "a recogniser")
    return cast(AsrConfig, origin_of(model).config)


def build_decoder(
    model: Recognizer,
    config: AsrConfig,
    rescore: ModelOrRun | None = None,
    rescore_weight: float | None = None,
) -> Decoder:
    if rescore is None:
        if rescore_weight is not None:
            raise ElocuteError("--rescore-weight needs --rescore RUN")
        return model.decoder(config.decode)
    # Tuning the weight brings in scoring, which plain transcribing does without.
    from elocute.speech.asr.rescoring import RESCORING_BEAM, rescorer, tuned_weight

    with opened(rescore, str(model.device)) as language:
        expect_method(language, "pseudo_log_likelihoods", "--rescore", "a pretrained model")
    decode = revised(config.decode, beam=RESCORING_BEAM if config.decode.beam == 1 else None)
    if rescore_weight is None:
        file = origin_of(model).run / "rescoring.json"
        rescore_weight = tuned_weight(model.decoder(decode), language, config.data, file)
    return model.decoder(decode, rescorer(language, rescore_weight))


def transcribe(
    model: ModelOrRun,
    audio: Iterable[Audio],
    *,
    sample_rate: int | None = None,
    channel: int | None = None,
    beam: int | None = None,
    hot_words: Sequence[str] | None = None,
    head: str | None = None,
    language: str | None = None,
    translate: bool | None = None,
    prompt: str | None = None,
    rescore: ModelOrRun | None = None,
    rescore_weight: float | None = None,
) -> list[Transcript]:
    """As `Recognizer.recognize`, and with a language model if one is given.

    Args:
        channel: which one to take, from 0. By default they are averaged.
        rescore: a pretrained model that re-ranks each beam.
        rescore_weight: its weight. If not given, it is tuned on the run's validation data.
    """
    with opened(model, language=language) as recognizer:
        config = recognizer_config(recognizer, "transcribe")
        decode = revised(config.decode, beam=beam, hot_words=hot_words, head=head)
        decode = revised(decode, language=language, translate=translate, prompt=prompt)
        decoder = build_decoder(recognizer, revised(config, decode=decode), rescore, rescore_weight)
        rate = sample_rate or recognizer.sample_rate
        return decoder.from_recordings(recordings_of(audio, rate, channel))
