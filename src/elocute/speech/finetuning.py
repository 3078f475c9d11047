"""The settings that suit fine-tuning a given model on given data."""

import math
import re
from collections import Counter
from typing import NamedTuple

import torch

from elocute.config.section import revised
from elocute.data.corpus import Corpus
from elocute.data.error_rates import ErrorCounts
from elocute.data.normalizing import has_dotless_i
from elocute.data.text_style import TextStyle
from elocute.data.tokenizers.base import Tokenizer
from elocute.data.tokenizers.word_pieces import WordPieces
from elocute.devices import multiplies_bfloat16
from elocute.importers.source import Source
from elocute.messages import log
from elocute.speech.advice import PLENTY_HOURS, Advice, Situation, rounded
from elocute.speech.asr import normalizers
from elocute.speech.asr.config import AsrConfig
from elocute.speech.asr.evaluation import decode_corpus
from elocute.speech.asr.preparation import offered_tokenizer
from elocute.speech.asr.recognizer import Recognizer
from elocute.speech.config import SpeechTaskConfig

_STYLE_UTTERANCES = 5000
_TRIAL_UTTERANCES = 16
_NEW_LANGUAGE_CER = 0.5
_VALID_UTTERANCES = {"cpu": 160, "cuda": 2000}
_VALIDATIONS = 3
_OWN_MODEL_RATE = 3e-4
_NEW_LAYER_RATE = 2e-3
_KEPT_FROM_THE_SOURCE = "model.head.", "model.aux_heads.ctc.", "decode."


class Job(NamedTuple):
    """The fine-tuning that is to be done."""

    config: SpeechTaskConfig
    source: Source
    untouched: Recognizer | None  # the source, if it is a recogniser
    corpus: Corpus  # the training data, with any that will be held out
    device: torch.device
    rate: float | None  # if the user has set one
    is_timed: bool  # by `train.minutes`

    @property
    def hours(self) -> float:
        return float(self.corpus.seconds.sum(dtype=float)) / 3600


class _Trial(NamedTuple):
    """What the untouched model makes of a few training utterances."""

    cer: float
    languages: Counter[str]


def advise(job: Job) -> Advice:
    config = job.config
    trial = _trial(job.untouched, job.corpus) if job.untouched else None
    situation = Situation(
        job.hours,
        is_classifier=not isinstance(config, AsrConfig),
        is_new_language=not trial or trial.cer > _NEW_LANGUAGE_CER,
    )
    advice = Advice()
    advice.add("optim.lr", _OWN_MODEL_RATE, "gentle enough to keep what the model knows")
    _advise_on_amount(advice, job)
    if config.model.encoder.is_pretrained and multiplies_bfloat16(job.device):
        advice.add("train.precision", "bf16", "this CPU has instructions for it")
    advice |= config.model.encoder.advice(situation)
    if not isinstance(config, AsrConfig):
        if config.model.encoder.is_pretrained:
            _advise_on_fitted_classifier(advice)
        return advice
    if not job.untouched:
        advice.add("tokenizer.kind", "characters", "as is usual on a bare encoder")
    keeps_head = bool(job.untouched and config.model.head.kind in job.untouched.heads)
    is_main = job.untouched and config.model.head.kind == job.untouched.head().kind
    kept = _KEPT_FROM_THE_SOURCE if is_main else ("decode.",)
    for key, value in job.source.untouched.items() if keeps_head else ():
        if key.startswith(kept) and key != "decode.head":
            advice.add(key, value, "as in the source")
    if tokenizer := offered_tokenizer(config, job.source):
        if keeps_head:
            advice |= config.model.head.advice(situation)
        _advise_on_text(advice, job, tokenizer)
        if isinstance(tokenizer, WordPieces) and not situation.is_new_language:
            advice.add("tokenizer.inherit", "extend", "the model knows the language, and its words")
        if trial and trial.languages:
            _advise_on_language(advice, config, trial.languages)
    return advice


def _trial(model: Recognizer, corpus: Corpus) -> _Trial:
    decoder = model.decoder(revised(model.decode, beam=1, hot_words=[]))
    short = corpus.select(corpus.seconds <= max(decoder.whole_seconds, corpus.seconds.min()))
    sample = short.sample(_TRIAL_UTTERANCES)
    counts = ErrorCounts()
    languages: Counter[str] = Counter()
    for decoded in decode_corpus(decoder, sample):
        for index, transcript in decoded.transcripts.items():
            counts.add(normalizers.basic(sample[index].text), normalizers.basic(transcript.text))
            languages.update(filter(None, [transcript.language]))
    return _Trial(counts.total().cer, languages)


def _advise_on_amount(advice: Advice, job: Job) -> None:
    hours = job.hours
    amount = f"for {hours:.1f} h of audio" if hours >= 1 else f"for {60 * hours:.0f} min of audio"
    epochs = 10 if hours < 1 else 5 if hours < 10 else 3 if hours < PLENTY_HOURS else 2
    if job.is_timed:
        advice.add("train.max_epochs", 2 * epochs, f"at most, {amount}")
    else:
        advice.add("train.epochs", epochs, amount)
    least = 24 if job.device.type == "cpu" else 64
    batch_seconds = min(max(round(24 * math.sqrt(hours)), least), 640)
    advice.add("data.batch_seconds", batch_seconds, amount)
    if hours < PLENTY_HOURS:
        advice.add("train.eval_epochs", math.ceil(epochs / _VALIDATIONS), "a few times in the run")
    else:
        advice.add("train.eval_every", 2000, "an epoch is long")
        advice.add("augment.speeds", [1.0], "there is plenty of data")
    most = _VALID_UTTERANCES.get(job.device.type, _VALID_UTTERANCES["cpu"])
    fraction = min(0.1, rounded(most / len(job.corpus)))
    advice.add(
        "data.valid_fraction", fraction, f"about {round(fraction * len(job.corpus)):,} utterances"
    )
    masks = 4 if hours < 1 else 2
    advice.add("augment.time_masks", masks, amount)
    advice.add("augment.frequency_width", 5 * masks, amount)


def _advise_on_fitted_classifier(advice: Advice) -> None:
    rate = rounded(advice["optim.lr"].value / 10)
    advice.add("optim.lr", rate, "gentle, since the classifier is fitted before the first step")
    del advice["augment.frequency_width"]
    for key in "augment.time_masks", "augment.frequency_masks":
        advice.add(key, 0, "masks would shift the mean frame that it was fitted to")


def hasten_new_layers(advice: Advice, job: Job) -> None:
    """Call it once the rate for the source's own layers is settled."""
    keeps = {"encoder", "frontend"}
    if isinstance(job.config, AsrConfig):
        if job.untouched and job.config.model.heads.keys() <= job.untouched.heads.keys():
            return
        keeps = {name.partition(".")[0] for name in job.source.weights}
    elif job.config.model.encoder.is_pretrained:
        return  # its classifier is fitted before the first step
    factor = max(round(_NEW_LAYER_RATE / (job.rate or advice["optim.lr"].value)), 1)
    pattern = f"(?!({'|'.join(map(re.escape, sorted(keeps)))})\\.)"
    advice.add("optim.lr_factors", [[pattern, factor]], "the new layers start from nothing")


def _advise_on_text(advice: Advice, job: Job, tokenizer: Tokenizer) -> None:
    style = TextStyle.of(example.text for example in job.corpus.sample(_STYLE_UTTERANCES))
    writes_lower, writes_upper = tokenizer.covers("a"), tokenizer.covers("A")
    writes_cases = writes_lower and writes_upper
    writes_marks = tokenizer.covers(".") and tokenizer.covers(",")
    lacking = []
    if writes_cases and not style.mixes_cases:
        lacking.append("capitals")
        advice.add("data.lowercase", True, "the transcripts have one case only")
    elif not writes_cases and (style.mixes_cases or (style.has_capitals and writes_lower)):
        advice.add("data.lowercase", True, "the model writes one case only")
    if isinstance(job.config, AsrConfig) and has_dotless_i(language := job.config.decode.language):
        advice.add("data.language", language, "as decode.language")
    if writes_marks and not style.is_punctuated:
        lacking.append("punctuation")
    elif not writes_marks and style.is_punctuated:
        advice.add("data.strip_punctuation", True, "the model writes none")
    if lacking:
        log.warning(
            "%s writes %s, and the transcripts do not show where. The tuned model will write as "
            "they do, and the untouched one is scored without.",
            job.source.name,
            " and ".join(lacking),
        )


def _advise_on_language(advice: Advice, config: AsrConfig, heard: Counter[str]) -> None:
    ((language, count),) = heard.most_common(1)
    for kind, head in config.model.heads.items():
        if "language" not in type(head).model_fields:
            continue
        key = (
            "model.head.language"
            if head is config.model.head
            else f"model.aux_heads.{kind}.language"
        )
        if config.decode.language:
            advice.add(key, config.decode.language, "as decode.language")
        else:
            advice.add(key, language, f"heard in {count} of {heard.total()} utterances")
