"""The choices by which a tuned model keeps what its source could do."""

from elocute.data.corpus.corpus import Corpus
from elocute.data.normalizing import TextStyle
from elocute.data.tokenizers.base import Tokenizer
from elocute.runtime.messages import log
from elocute.speech.advice import FACTORS, FREEZE, PLENTY_HOURS, Advice, Situation
from elocute.speech.asr.config import AsrConfig
from elocute.speech.asr.recognizer import Recognizer
from elocute.speech.train.style import omissions_of

_STYLE_UTTERANCES = 5000
_BLENDS = [0.7, 0.4, 0.55, 0.85]
_MULTILINGUAL_BLENDS = [0.55, 0.4, 0.7, 0.85]  # other languages are the first thing to go
_BLENDS_OF_NEW_LANGUAGE = [1.0, 0.7, 0.85]
_REHEARSAL = 0.15
_STRENGTH_BESIDE_A_BLEND = 0.25
_STRENGTH_BESIDE_A_KNOWN_LANGUAGE = 0.5
_ENCODER_FACTOR = 0.25
_LANGUAGE_CERTAINTY = 0.5


def should_rehearse(source: Recognizer, config: AsrConfig) -> bool:
    has_only_its_head = list(config.model.heads) == [source.head().kind]
    return config.keep.knowledge and has_only_its_head and len(source.head().languages) > 1


def advise_on_keeping(
    advice: Advice, source: Recognizer, config: AsrConfig, situation: Situation
) -> None:
    """For a model that has its source's vocabulary, and no head that the source lacks."""
    if not config.keep.knowledge:
        return
    if should_rehearse(source, config):
        advice.add("keep.rehearsal", _REHEARSAL, "so that it keeps its other languages")
        if situation.is_new_language:
            _advise_on_new_language(advice, source, situation)
        else:
            advice.add("keep.strength", _STRENGTH_BESIDE_A_BLEND, "the blend does the rest")
            reason = "so that it goes on telling languages apart"
            advice.add("model.head.language_certainty", _LANGUAGE_CERTAINTY, reason)
    blends = _MULTILINGUAL_BLENDS if len(source.head().languages) > 1 else _BLENDS
    if config.data.general:
        blends = _BLENDS_OF_NEW_LANGUAGE if situation.is_new_language else blends
        advice.add("train.blend", blends, "the best on both kinds of validation data is kept")
    elif not situation.is_new_language:
        advice.add("train.blend", blends[:1], "so that it keeps what it knew")


def _advise_on_new_language(advice: Advice, source: Recognizer, situation: Situation) -> None:
    """For a multilingual model, in which it is mostly the decoder's blocks that must change."""
    if situation.known_languages:
        advice.add("keep.languages", situation.known_languages, "the source is good at them")
        reason = "the data itself keeps those, and more would slow the new language"
        advice.add("keep.strength", _STRENGTH_BESIDE_A_KNOWN_LANGUAGE, reason)
    is_whisper = source.head().kind == "attention"  # an LLM's rate is low already
    if not is_whisper or situation.uses_lora or situation.hours >= PLENTY_HOURS:
        return
    reason = "it knows the sounds of many languages already"
    advice.add(FACTORS, [[r"encoder\.", _ENCODER_FACTOR]], reason)
    if not source.tokenizer.has_added_tokens:
        # Adam would move the rows of all the absent tokens, as far as any and in one direction.
        reason = "so that it keeps the words of its other languages"
        advice.add(FREEZE, [r"attention\.embedding\."], reason)


def advise_on_text(
    advice: Advice, config: AsrConfig, corpus: Corpus, tokenizer: Tokenizer, may_keep: bool
) -> None:
    """On case and punctuation. `may_keep` if the source has a style worth keeping in this text."""
    style = TextStyle.of(example.text for example in corpus.sample(_STYLE_UTTERANCES))
    writes_lower, writes_upper = tokenizer.spells("a"), tokenizer.spells("A")
    writes_cases = writes_lower and writes_upper
    writes_marks = tokenizer.covers(".") and tokenizer.covers(",")
    if not writes_cases and (style.mixes_cases or (style.has_capitals and writes_lower)):
        advice.add("data.lowercase", True, "the model writes one case only")
    if not writes_marks and style.is_punctuated:
        advice.add("data.strip_punctuation", True, "the model writes none")
    omissions = omissions_of(corpus).values()
    lacking = []
    if writes_cases and any(x.case for x in omissions):
        lacking.append("capitals")
    if writes_marks and any(x.marks for x in omissions):
        lacking.append("punctuation")
    is_asked_to_drop = config.data.lowercase or config.data.strip_punctuation
    if not lacking or is_asked_to_drop:
        return
    if may_keep:
        reason = f"the model writes {' and '.join(lacking)}, and the transcripts do not show where"
        advice.add("keep.style", True, reason)
        return
    if writes_cases and not style.mixes_cases:
        advice.add("data.lowercase", True, "the transcripts have one case only")
    log.info("The tuned model will write as the transcripts do, without %s.", " or ".join(lacking))
