"""How well the source model transcribes a few of the training utterances."""

from collections import Counter
from typing import NamedTuple

from elocute.config.section import replace_keys
from elocute.data.corpus.corpus import Corpus
from elocute.data.languages import language_code
from elocute.data.normalizing import PLAIN
from elocute.scoring.error_rates import Errors
from elocute.speech.asr.config import AsrConfig
from elocute.speech.asr.evaluation import decode_corpus
from elocute.speech.asr.recognizer import Recognizer
from elocute.speech.search.options import DecodeConfig
from elocute.speech.tools.matching import count_digits

_UTTERANCES = 16
_FEWEST_UTTERANCES = 4
_MOST_LANGUAGES = 4
_NEW_LANGUAGE_CER = 0.5
_LETTERS_A_DIGIT = 10  # about as many as in `three hundred and seventy-eight`
_LEAST_SHARE = 0.05  # of the commonest language's utterances, for a main one


class Trial(NamedTuple):
    """Of a corpus's commonest languages."""

    has_new_language: bool  # the model gets one of the main ones mostly wrong
    known_languages: list[str]


def stated_language(config: AsrConfig) -> str | None:
    """The one that the user wants everything decoded in."""
    of_heads = (getattr(head, "language", None) for head in config.model.heads.values())
    return config.decode.language or next(filter(None, of_heads), None)


def translates(model: Recognizer, config: AsrConfig) -> bool:
    return getattr(config.model.heads.get(model.head().kind), "translate", False)


def asked_decoding(model: Recognizer, config: AsrConfig, beam: int) -> DecodeConfig:
    """The source's own, in the language and for the task that it is to be tuned on."""
    decode = replace_keys(model.decode, beam=beam)
    if len(model.head().languages) <= 1:
        return decode
    language = stated_language(config)
    if language_code(language) in map(language_code, config.data.languages):
        language = language and model.tokenizer.language_named(language)  # it may be yet to learn
    return replace_keys(decode, language=language, translate=translates(model, config))


def gets_wrong(
    model: Recognizer,
    config: AsrConfig,
    corpus: Corpus,
    language: str | None,
    utterances: int = _UTTERANCES,
) -> bool:
    """Whether it misses most letters, when it is told the language if it has a token for it."""
    decode = replace_keys(asked_decoding(model, config, beam=1), hot_words=[])
    if language and len(model.head().languages) > 1 and not stated_language(config):
        if not model.tokenizer.language_named(language):
            return True
        decode = replace_keys(decode, language=language)
    decoder = model.decoder(decode)
    short = corpus.select(corpus.seconds <= max(decoder.whole_seconds, corpus.seconds.min()))
    sample = short.sample(utterances)
    heard = decode_corpus(decoder, sample, with_loss=False).transcripts
    pairs = [(sample[index].text, transcript.text) for index, transcript in heard.items()]
    return trial_cer(pairs) > _NEW_LANGUAGE_CER


def try_languages(model: Recognizer, config: AsrConfig, corpus: Corpus) -> Trial:
    counts = dict(Counter(corpus.languages.tolist()).most_common(_MOST_LANGUAGES))

    def is_new(code: str) -> bool:
        utterances = max(round(_UTTERANCES * counts[code] / len(corpus)), _FEWEST_UTTERANCES)
        return gets_wrong(model, config, corpus.select(corpus.languages == code), code, utterances)

    new = [code for code in counts if is_new(code)]
    return Trial(
        has_new_language=any(counts[code] >= _LEAST_SHARE * max(counts.values()) for code in new),
        known_languages=[code for code in counts if code and code not in new],
    )


def trial_cer(pairs: list[tuple[str, str]]) -> float:
    """A model that writes `137` for `one three seven` has another style, but knows the language."""
    return Errors.total(_errors_beyond_figures(*pair) for pair in pairs).cer


def _errors_beyond_figures(reference: str, text: str) -> Errors:
    errors = Errors.between(PLAIN(reference), PLAIN(text))
    excused = 0 if count_digits([reference]) else _LETTERS_A_DIGIT * count_digits([text])
    return errors._replace(character_edits=max(errors.character_edits - excused, 0))
