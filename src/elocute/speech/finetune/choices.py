"""The settings that suit fine-tuning a given model on given data."""

import math
import re
from typing import NamedTuple

import numpy as np
import torch

from elocute.data.corpus.corpus import Corpus
from elocute.data.tokenizers.word_pieces import WordPieces
from elocute.importers.source import BLOCKS, Source
from elocute.runtime.devices import multiplies_bfloat16
from elocute.runtime.messages import counted
from elocute.speech.advice import (
    ADAPTER_RANK,
    FACTORS,
    LORA_PARTS,
    LORA_RANK,
    PLENTY_HOURS,
    RATE,
    Advice,
    Choice,
    Situation,
    for_amount,
    round_for_display,
)
from elocute.speech.asr.config import AsrConfig
from elocute.speech.asr.preparation import offered_tokenizer
from elocute.speech.asr.recognizer import Recognizer
from elocute.speech.config import SpeechTaskConfig
from elocute.speech.finetune.depth import FROZEN_BLOCKS, advise_on_depth, advise_on_frozen_blocks
from elocute.speech.finetune.keeping import advise_on_keeping, advise_on_text
from elocute.speech.finetune.language_model import advise_on_language_model
from elocute.speech.finetune.languages import advise_on_languages, with_advised_languages
from elocute.speech.finetune.synthetic import advise_on_synthetic, has_real_voices, synthetic_share
from elocute.speech.finetune.trial import Trial, stated_language, try_languages
from elocute.speech.stacked import StackedConfig

_SHORTEST_SEGMENT_SECONDS = 4
_PADDED_SHARE = 0.005
_FEWEST_STEPS_AN_EPOCH = 300
_VALID_UTTERANCES = {"cpu": 160, "cuda": 2000}
_OWN_MODEL_RATE = 3e-4
_NEW_LAYER_RATE = 2e-3
_LORA_RATE = 5e-4


class Setup(NamedTuple):
    """What a task's fine-tuning starts from."""

    config: SpeechTaskConfig
    source: Source
    source_model: Recognizer | None  # if the source is a recogniser
    corpus: Corpus  # the training data, with any that will be held out
    device: torch.device
    users_keys: frozenset[str] = frozenset()  # the task's, without its prefix, and the run's
    busy_seconds: float = 0.0  # of audio in a batch that keeps the GPUs busy
    run_seconds: float | None = None  # its share of `train.minutes`
    processes: int = 1

    @property
    def hours(self) -> float:
        return float(self.corpus.seconds.sum(dtype=float)) / 3600


def advise(setup: Setup, rate: float | None, uses_lora: bool) -> Advice:
    """As if it were the run's only task. `rate` is the user's, if there is one."""
    config = setup.config
    on_languages, trial = Advice(), Trial(has_new_language=True, known_languages=[])
    if (source_model := setup.source_model) and isinstance(config, AsrConfig):
        on_languages = advise_on_languages(source_model, config, setup.corpus)
        setup = setup._replace(corpus=with_advised_languages(setup.corpus, on_languages))
        trial = try_languages(source_model, config, setup.corpus)
    on_size = _advice_on_size(setup, trial.has_new_language, uses_lora)
    uses_lora = uses_lora or LORA_RANK in on_size
    situation = Situation(
        setup.hours,
        is_classifier=not isinstance(config, AsrConfig),
        is_new_language=trial.has_new_language,
        known_languages=trial.known_languages,
        keeps_knowledge=isinstance(config, AsrConfig) and config.keep.knowledge,
        uses_lora=uses_lora,
    )
    advice = Advice()
    advice.add(RATE, _OWN_MODEL_RATE, "gentle enough to keep what the model knows")
    _advise_on_data(advice, setup)
    if config.model.encoder.suits_bfloat16 and multiplies_bfloat16(setup.device):
        advice.add("train.precision", "bf16", "this CPU has instructions for it")
    advice.extend(config.model.encoder.advice(situation))
    if uses_lora:
        advice.add(RATE, _LORA_RATE, "suits LoRA")
    advice.extend(on_size)
    if isinstance(config.model.encoder, StackedConfig):
        advise_on_frozen_blocks(advice, config.model.encoder)
    if isinstance(config, AsrConfig):
        _advise_on_recognizer(advice, setup, config, situation)
        advice.extend(on_languages)
    elif config.model.encoder.is_pretrained:
        _advise_on_fitted_classifier(advice)
    if rate:
        advice.add(RATE, rate, "as asked")
    if setup.source.parts:
        _advise_on_joined_head(advice, setup, uses_lora)
    _raise_rate_of_new_layers(advice, setup)
    return advice


def _advice_on_size(setup: Setup, is_new_language: bool, uses_lora: bool) -> Advice:
    """For an encoder that one CPU may lack the time or the memory to train whole."""
    encoder, users = setup.config.model.encoder, setup.users_keys
    is_on_one_cpu = setup.device.type == "cpu" and setup.processes == 1
    if not (isinstance(encoder, StackedConfig) and is_on_one_cpu):
        return Advice()
    if encoder.frozen_blocks or FROZEN_BLOCKS in users:
        return Advice()
    may_shorten = BLOCKS not in users
    advice = advise_on_depth(
        encoder, setup.source, setup.hours, setup.run_seconds, uses_lora, may_shorten
    )
    has_much_to_learn = is_new_language or setup.source.parts  # and so needs many quick steps
    refuses_lora = LORA_RANK in users and not uses_lora
    if FROZEN_BLOCKS not in advice or has_much_to_learn or refuses_lora:
        return advice
    if has_real_voices(synthetic_share(setup.corpus)):
        _, reason = advice.pop(FROZEN_BLOCKS)
        if not uses_lora:
            advice.add(LORA_RANK, ADAPTER_RANK, reason)
            advice.add(LORA_PARTS, ["encoder"], "new voices are learnt in its lower blocks too")
    return advice


def _kept_heads(setup: Setup) -> list[str]:
    if not (setup.source_model and isinstance(setup.config, AsrConfig)):
        return []
    heads = setup.config.model.heads.items()
    return [kind for kind, x in heads if kind in setup.source_model.heads and not x.source_name]


def kept_modules(setup: Setup) -> set[str]:
    """The first names of the parameters that come from the source."""
    heads = setup.source_model.heads if setup.source_model else {}
    of_heads = (name for kind in _kept_heads(setup) for name in heads[kind].modules_by_name())
    joined = (name.partition(".")[0] for part in setup.source.parts[1:] for name in part.weights)
    return {"encoder", "frontend", *of_heads, *joined}


def _key_of(config: AsrConfig, kind: str) -> str:
    return "model.head." if kind == config.model.head.kind else f"model.aux_heads.{kind}."


def _advise_as_in_source(advice: Advice, setup: Setup, config: AsrConfig) -> None:
    """A head keeps its settings, whether it is the main one in either model or not."""
    if not setup.source_model:
        return
    kept = _kept_heads(setup)
    their_main = setup.source_model.head().kind
    renamed = {"decode.": "decode."} if config.model.head.kind in kept else {}
    if config.model.head.kind == their_main:
        kept.append("ctc")  # an auxiliary one comes along, since it has no shape to inherit
    for kind in kept:
        theirs = "model.head." if kind == their_main else f"model.aux_heads.{kind}."
        renamed[theirs] = _key_of(config, kind)
    for key, value in setup.source.untouched.items():
        for theirs, ours in renamed.items():
            # A head's weight in the loss goes with its place.
            is_moved_weight = theirs != ours and key == f"{theirs}weight"
            if key.startswith(theirs) and key != "decode.head" and not is_moved_weight:
                advice.add(ours + key.removeprefix(theirs), value, "as in the source")
    if stated_language(config):
        advice.pop("decode.language", None)


def _advise_on_recognizer(
    advice: Advice, setup: Setup, config: AsrConfig, situation: Situation
) -> None:
    if not (setup.source_model or setup.source.parts):
        advice.add("tokenizer.kind", "characters", "as is usual on a bare encoder")
    _advise_as_in_source(advice, setup, config)
    kept = _kept_heads(setup)
    if setup.source_model and setup.source_model.frontend.is_padded:
        _advise_on_padding(advice, setup, config, setup.source_model)
    if not (tokenizer := offered_tokenizer(config, setup.source)):
        return
    for kind in kept:
        decodes = kind == (config.decode.head or config.model.head.kind)
        for key, (value, reason) in config.model.heads[kind].advice(situation).items():
            if decodes or not key.startswith("decode."):
                advice.add(key, value, reason)
    source = setup.source_model
    knows_language = bool(kept) and not situation.is_new_language
    may_keep_style = _keeps_style(setup, config, knows_language)
    advise_on_text(advice, config, setup.corpus, tokenizer, may_keep_style)
    if source and len(kept) == len(config.model.heads):
        advise_on_keeping(advice, source, config, situation)
    if source and knows_language and config.model.head.kind in kept:
        advise_on_synthetic(advice, source, kept, synthetic_share(setup.corpus), setup.hours)
    if isinstance(tokenizer, WordPieces) and not situation.is_new_language:
        advice.add("tokenizer.inherit", "extend", "the model knows the language, and its words")


def _keeps_style(setup: Setup, config: AsrConfig, knows_language: bool) -> bool:
    """A source that was itself taught to write in one case has no style left to keep."""
    if "keep.style" in setup.users_keys:
        return config.keep.style
    has_style = knows_language and not setup.source.untouched.get("data.lowercase")
    return config.keep.knowledge and has_style


def _advise_on_padding(advice: Advice, setup: Setup, config: AsrConfig, source: Recognizer) -> None:
    """The source pads all audio to a whole window, and the tuned model will not."""
    if _kept_heads(setup):
        with source.autocast():
            advice.extend(source.encoder.advice(source.frontend))
        for kind in _kept_heads(setup):
            key = f"{_key_of(config, kind)}windows.padded"
            advice.add(key, _PADDED_SHARE, "its few frames of padding act as a whole window's")
        return
    _advise_on_segments(advice, setup.corpus, source.head().longest_seconds)


def _advise_on_segments(advice: Advice, corpus: Corpus, most_seconds: float = math.inf) -> None:
    longest = min(math.ceil(np.quantile(corpus.seconds, 0.99)), most_seconds)
    for key in ("decode.whole_seconds", "decode.segment_seconds"):
        advice.add(key, max(longest, _SHORTEST_SEGMENT_SECONDS), "it is taught nothing longer")


def _advise_on_joined_head(advice: Advice, setup: Setup, uses_lora: bool) -> None:
    """Call it once the encoder's rate is settled."""
    may_adapt = not (uses_lora or LORA_RANK in setup.users_keys)
    frame_seconds = setup.source_model.frame_seconds if setup.source_model else None
    advise_on_language_model(advice, setup.source.parts[1], frame_seconds, uses_lora, may_adapt)
    if "decode.whole_seconds" not in advice:
        _advise_on_segments(advice, setup.corpus)


def choose_batch_seconds(hours: float, device: torch.device, busy_seconds: float) -> Choice:
    """It grows to keep the GPUs busy, but not so far that too few steps are left to learn in."""
    least = 24 if device.type == "cpu" else 64
    usual = min(max(round(24 * math.sqrt(hours)), least), 640)
    larger = round(min(busy_seconds, 3600 * hours / _FEWEST_STEPS_AN_EPOCH))
    if larger > usual:
        return Choice(larger, f"to keep each GPU busy, {for_amount(hours)}")
    return Choice(usual, for_amount(hours))


def _advise_on_data(advice: Advice, setup: Setup) -> None:
    hours = setup.hours
    amount = for_amount(hours)
    advice["data.batch_seconds"] = choose_batch_seconds(hours, setup.device, setup.busy_seconds)
    if hours >= PLENTY_HOURS:
        advice.add("augment.speeds", [1.0], "there is plenty of data")
    most = _VALID_UTTERANCES.get(setup.device.type, _VALID_UTTERANCES["cpu"])
    fraction = min(0.1, round_for_display(most / len(setup.corpus)))
    held_out = round(fraction * len(setup.corpus))
    advice.add("data.valid_fraction", fraction, f"about {counted(held_out, 'utterances')}")
    masks = 4 if hours < 1 else 2
    advice.add("augment.time_masks", masks, amount)
    advice.add("augment.frequency_width", 5 * masks, amount)


def _advise_on_fitted_classifier(advice: Advice) -> None:
    rate = round_for_display(advice[RATE].value / 10)
    advice.add(RATE, rate, "gentle, since the classifier is fitted before the first step")
    del advice["augment.frequency_width"]
    for key in ("augment.time_masks", "augment.frequency_masks"):
        advice.add(key, 0, "masks would shift the mean frame that it was fitted to")


def _raise_rate_of_new_layers(advice: Advice, setup: Setup) -> None:
    """Call it once the rate for the source's own layers is settled."""
    keeps = {"encoder", "frontend"}
    if isinstance(setup.config, AsrConfig):
        if len(_kept_heads(setup)) == len(setup.config.model.heads):
            return
        keeps = {name.partition(".")[0] for name in setup.source.weights}
    elif setup.config.model.encoder.is_pretrained:
        return  # its classifier is fitted before the first step
    factor = max(round(_NEW_LAYER_RATE / advice[RATE].value), 1)
    pattern = f"(?!({'|'.join(map(re.escape, sorted(keeps)))})\\.)"
    advice.add(FACTORS, [[pattern, factor]], "the new layers start from nothing")
