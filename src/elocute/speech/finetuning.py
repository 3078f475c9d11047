"""The settings that suit fine-tuning a given model on given data."""

import math
import re
from collections import Counter
from typing import NamedTuple, cast

import torch

from elocute.data.corpus import Corpus
from elocute.data.text_style import TextStyle
from elocute.data.tokenizers.base import Tokenizer
from elocute.importers.source import Source
from elocute.messages import log
from elocute.speech.advice import Advice, Situation
from elocute.speech.asr.config import AsrConfig
from elocute.speech.asr.preparation import offered_tokenizer
from elocute.speech.asr.recognizer import Recognizer
from elocute.speech.config import SpeechTaskConfig
from elocute.speech.encoding import encode, load_for_scoring

_STYLE_UTTERANCES = 5000
_LANGUAGE_UTTERANCES = 16
_VALID_UTTERANCES = {"cpu": 160, "cuda": 2000}
_VALIDATIONS = 3
_OWN_MODEL_RATE = 3e-4
_NEW_LAYER_RATE = 2e-3
_PLENTY_HOURS = 100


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


def advise(job: Job) -> Advice:
    config = job.config
    advice = Advice()
    advice.add("optim.lr", _OWN_MODEL_RATE, "gentle enough to keep what the model knows")
    _advise_on_amount(advice, job)
    advice |= config.model.encoder.advice(Situation(job.hours, not isinstance(config, AsrConfig)))
    if not isinstance(config, AsrConfig):
        _hasten_new_layers(advice, job, keeps={"encoder", "frontend"})
        return advice
    source_heads = job.untouched.heads if job.untouched else {}
    if config.model.heads.keys() - source_heads:
        _hasten_new_layers(advice, job, keeps={name.split(".")[0] for name in job.source.weights})
    if config.model.head.kind in source_heads:
        for key, value in job.source.untouched.items():
            if key.startswith(("model.head.", "decode.")) and key != "decode.head":
                advice.add(key, value, "as in the source")
    if tokenizer := offered_tokenizer(config, job.source):
        _advise_on_text(advice, job, tokenizer)
        _advise_on_language(advice, job, config)
    return advice


def _advise_on_amount(advice: Advice, job: Job) -> None:
    hours = job.hours
    amount = f"for {hours:.1f} h of audio" if hours >= 1 else f"for {60 * hours:.0f} min of audio"
    epochs = 10 if hours < 1 else 5 if hours < 10 else 3 if hours < _PLENTY_HOURS else 2
    if job.is_timed:
        advice.add("train.max_epochs", 2 * epochs, f"at most, {amount}")
    else:
        advice.add("train.epochs", epochs, amount)
    least = 24 if job.device.type == "cpu" else 64
    batch_seconds = min(max(round(24 * math.sqrt(hours)), least), 640)
    advice.add("data.batch_seconds", batch_seconds, amount)
    if hours < _PLENTY_HOURS:
        advice.add("train.eval_epochs", math.ceil(epochs / _VALIDATIONS), "a few times in the run")
    else:
        advice.add("train.eval_every", 2000, "an epoch is long")
        advice.add("augment.speeds", [1.0], "there is plenty of data")
    most = _VALID_UTTERANCES.get(job.device.type, _VALID_UTTERANCES["cpu"])
    fraction = min(0.1, float(f"{most / len(job.corpus):.2g}"))
    advice.add(
        "data.valid_fraction", fraction, f"about {round(fraction * len(job.corpus)):,} utterances"
    )
    masks = 4 if hours < 1 else 2
    advice.add("augment.time_masks", masks, amount)
    advice.add("augment.frequency_width", 5 * masks, amount)


def _hasten_new_layers(advice: Advice, job: Job, keeps: set[str]) -> None:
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


def _advise_on_language(advice: Advice, job: Job, config: AsrConfig) -> None:
    heads = job.untouched.heads.items() if job.untouched else ()
    for kind, head in heads:
        if len(head.languages) < 2 or kind not in config.model.heads:
            continue
        is_main = kind == config.model.head.kind
        key = "model.head.language" if is_main else f"model.aux_heads.{kind}.language"
        if config.decode.language:
            advice.add(key, config.decode.language, "as decode.language")
        elif not getattr(config.model.heads[kind], "language", None) and not (
            key in advice and advice[key].value
        ):
            languages = _detected(cast(Recognizer, job.untouched), kind, job.corpus)
            ((language, count),) = languages.most_common(1)
            advice.add(key, language, f"heard in {count} of {languages.total()} utterances")


@torch.no_grad()
def _detected(model: Recognizer, kind: str, corpus: Corpus) -> Counter[str]:
    head = model.heads[kind]
    fitting = corpus.select(corpus.seconds <= max(head.longest_seconds, corpus.seconds.min()))
    sample = fitting.sample(_LANGUAGE_UTTERANCES)
    languages: Counter[str] = Counter()
    for indices in model.inference_batches(sample.seconds):
        batch, _ = load_for_scoring(model, sample, indices, lambda _: [])
        with model.autocast():
            languages.update(head.detect_languages(*encode(model, batch)))
    return languages
