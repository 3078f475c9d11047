"""Text -> the sentences that a model is estimated from, as a recogniser would write them."""

import functools
from collections.abc import Callable

import regex

from elocute.data.example import clean_text
from elocute.data.normalizing import TextRules, lower_case, without_tags
from elocute.data.tokenizers.base import Tokenizer, has_space_token
from elocute.data.words import split_words
from elocute.speech.search.ngrams.model import SPECIAL_UNITS

_WITHOUT_PUNCTUATION = TextRules(strip_punctuation=True)
_MARK = regex.compile(r"[\p{P}\p{S}]")


class Spelling:
    """Gives a text the recogniser's case, and takes out the marks that it never writes."""

    def __init__(self, tokenizer: Tokenizer, rules: TextRules) -> None:
        letters = "".join(tokenizer.token_texts())
        self._has_upper, self._has_lower = letters != letters.lower(), letters != letters.upper()
        self._rules = rules
        self.covers = functools.cache(tokenizer.covers)

    def _mark(self, mark: regex.Match[str]) -> str:
        spellings = mark[0], mark[0].replace("\u2019", "'")
        return next(filter(self.covers, spellings), " ")

    def __call__(self, text: str) -> str:
        text = self._rules(text)
        if self._has_lower and (not self._has_upper or text.isupper()):
            text = lower_case(text, self._rules.language)
        elif self._has_upper and not self._has_lower:
            text = text.upper()
        return clean_text(_MARK.sub(self._mark, text))


def as_words(text: str) -> list[str]:
    words = split_words(_WITHOUT_PUNCTUATION(text))
    return [word for word in words if word not in SPECIAL_UNITS]


def as_tokens(tokenizer: Tokenizer) -> Callable[[str], list[str]]:
    pieces = tokenizer.pieces()
    ending = " " if has_space_token(tokenizer) else ""  # the last word ends like any other
    return lambda text: [pieces[id_] for id_ in tokenizer.encode(text + ending)] if text else []


def spoken(text: str) -> str:
    return without_tags(clean_text(text))
