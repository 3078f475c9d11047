"""The choices by which a tuned model keeps what its source could do."""

from elocute.data.corpus.corpus import Corpus
from elocute.data.normalizing import TextStyle
from elocute.data.tokenizers.base import Tokenizer
from elocute.runtime.messages import log
from elocute.speech.advice import Advice, Situation
from elocute.speech.asr.config import AsrConfig
from elocute.speech.asr.recognizer import Recognizer
from elocute.speech.train.style import omissions_of

_STYLE_UTTERANCES = 5000
_BLENDS = [0.7, 0.4, 0.55, 0.85]
_MULTILINGUAL_BLENDS = [0.55, 0.4, 0.7, 0.85]  # other languages are the first thing to go
_BLENDS_OF_NEW_LANGUAGE = [1.0, 0.7, 0.85]
_REHEARSAL = 0.15
_LANGUAGE_CERTAINTY = 0.5


def advise_on_keeping(
    advice: Advice, source: Recognizer, config: AsrConfig, situation: Situation
) -> None:
    """For a model that has its source's vocabulary, and no head that the source lacks."""
    if not config.keep.knowledge:
        return
    is_multilingual = len(source.head().languages) > 1
    if is_multilingual and len(config.model.heads) == 1:
        advice.add("keep.rehearsal", _REHEARSAL, "so that it keeps its other languages")
        if not situation.is_new_language:
            reason = "so that it goes on telling languages apart"
            advice.add("model.head.language_certainty", _LANGUAGE_CERTAINTY, reason)
    blends = _MULTILINGUAL_BLENDS if is_multilingual else _BLENDS
    if config.data.general:
        blends = _BLENDS_OF_NEW_LANGUAGE if situation.is_new_language else blends
        advice.add("train.blend", blends, "the best on both kinds of validation data is kept")
    elif not situation.is_new_language:
        advice.add("train.blend", blends[:1], "so that it keeps what it knew")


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
