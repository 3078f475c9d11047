"""Transcripts without capitals or punctuation, given the least of them that a sentence has."""

import functools

import regex

from elocute.data.corpus.corpus import Corpus
from elocute.data.corpus.splitting import indices_by_value
from elocute.data.normalizing import TextStyle, has_dotless_i, lower_case
from elocute.data.targets import Omissions
from elocute.data.tokenizers.base import Tokenizer
from elocute.data.tokenizers.characters import Characters

_SAMPLED_UTTERANCES = 5000
_REMEMBERED_WORDS = 2**16
_SENTENCE_START = regex.compile(r"(?<=^\P{L}*|[.?!] \P{L}*)\p{L}")
_FULL_STOPS = {
    ".": regex.compile(r"[\p{Cased}\p{Hangul}\d']\p{M}*$"),
    "\u3002": regex.compile(r"[\p{scx=Han}\p{scx=Hira}\p{scx=Kana}]$"),
}


def omissions_in(texts: list[str]) -> Omissions:
    style = TextStyle.of(texts)
    has_case = any(text.lower() != text.upper() for text in texts)
    return Omissions(case=has_case and not style.mixes_cases, marks=not style.is_punctuated)


def omissions_of(corpus: Corpus) -> dict[int, Omissions]:
    """For each of its sources."""
    omissions = {}
    for indices in indices_by_value(corpus.sources):
        sample = corpus.select(indices).sample(_SAMPLED_UTTERANCES)
        omissions[int(sample.sources[0])] = omissions_in([example.text for example in sample])
    return omissions


class Styler:
    """Writes a transcript as a model with this tokenizer is likely to."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._writes_cases = tokenizer.spells("a") and tokenizer.spells("A")
        self._usual_case = functools.lru_cache(_REMEMBERED_WORDS)(self._commoner_case)

    def _capital(self, letter: str, language: str | None) -> str:
        capital = "\u0130" if letter == "i" and has_dotless_i(language) else letter.title()
        return capital if all(map(self._tokenizer.covers, capital)) else letter

    def _rarity(self, word: str) -> tuple[int, int]:
        """A vocabulary lists its commonest pieces first."""
        ids = self._tokenizer.encode(word)
        return len(ids), sum(ids)

    def _commoner_case(self, word: str, language: str | None) -> str:
        """So that names keep their capitals, and their tokens."""
        if isinstance(self._tokenizer, Characters):  # it knows nothing of words
            return word
        capitalised = self._capital(word[0], language) + word[1:]
        return min(word, capitalised, key=self._rarity)

    def __call__(self, text: str, omissions: Omissions, language: str | None) -> str:
        if omissions.case and self._writes_cases:
            words = lower_case(text, language).split()
            text = " ".join(self._usual_case(word, language) for word in words)
            text = _SENTENCE_START.sub(lambda match: self._capital(match[0], language), text)
        if omissions.marks:
            stops = (stop for stop, ending in _FULL_STOPS.items() if ending.search(text))
            text += next(filter(self._tokenizer.covers, stops), "")
        return text
