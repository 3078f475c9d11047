"""How well timed text reads if it is broken between two words, in any script."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import regex

from elocute.data.scripts import script_of
from elocute.data.words import has_unspaced, space_between
from elocute.speech.decode.words import Word

# What a break costs, by what it follows.
_SENTENCE = 0.0
_CLAUSE = 2.0
_PHRASE = 4.5
_WORD = 6.0
_LEADING_WORD = 9.0
_CHARACTER = 24.0  # within a word of a script without spaces
_GLUE = 80.0
_CLEAR_PAUSE_SECONDS = 0.6
_PAUSE_DISCOUNT = 0.7  # of the cost, for a clear pause

_CLOSERS = r"[\p{Pe}\p{Pf}\p{Pi}\"']*$"
_ENDS_SENTENCE = regex.compile(rf"[\p{{Sentence_Terminal}}…]{_CLOSERS}")
_ENDS_CLAUSE = regex.compile(rf"(?:[\p{{Terminal_Punctuation}}…\u2013—]|^-|--){_CLOSERS}")
_ABBREVIATION = regex.compile(
    r"\W*(?:Mrs?|Ms|Dr|Dra|Prof|St|Mt|Sr|Sra|Jr|Mme|Mlle|Nr|vs|(?!I\.)\p{Lu}|(?:\p{L}\.)+\p{L})\."
)
_KATAKANA = regex.compile(r"[\p{Katakana}ー]+")
_STARTS_LOWER = regex.compile(r"\W*\p{Ll}")
# Unicode's rules for lines, and the vowels that Thai and Lao write before or after a consonant.
_NEVER_FIRST = regex.compile(
    r"[\p{lb=CL}\p{lb=CP}\p{lb=EX}\p{lb=NS}\p{lb=CJ}\u0e30\u0e32\u0e45\u0e46\u0eb0\u0eb2»]"
    r"|[:;,.]+$"
)
_NEVER_LAST = regex.compile(r"[\p{lb=OP}\p{Logical_Order_Exception}\p{InSC=Invisible_Stacker}«]$")
# English ones. A line should not end in the first kind, and may well begin with the second.
_LEADING_WORDS = frozenset(
    "a an and as at but by for from i in its my of on or our the their to with your".split()
)
_PHRASE_OPENERS = frozenset(
    """about although and at because but for from if in on or so that though unless until when where
    which while who with""".split()
)


def spaces_before(words: Sequence[Word], text: str) -> list[str]:
    """For each word, a space or nothing: as `text` has it, or else as the script would."""
    spaces = []
    end = 0
    before = ""
    for word in words:
        space = " " if text.startswith(" ", end) else ""
        if text.startswith(space + word.text, end):
            end += len(space + word.text)
        else:
            end = len(text)
            space = space_between(before, word.text)
        spaces.append(space)
        before = word.text
    return spaces


def spell_out(words: Sequence[Word], spaces: Sequence[str]) -> str:
    return "".join(space + word.text for space, word in zip(spaces, words, strict=True)).lstrip()


def ends_sentence(word: Word, following: Word) -> bool:
    return bool(
        _ENDS_SENTENCE.search(word.text)
        and not _ABBREVIATION.fullmatch(word.text)
        and not _STARTS_LOWER.match(following.text)
        and not _NEVER_FIRST.match(following.text)
    )


@functools.cache
def _phrase_parser(script: str | None) -> Any:
    import budoux  # most transcripts do without it

    loaders = {
        "Han": budoux.load_default_simplified_chinese_parser,
        "Kana": budoux.load_default_japanese_parser,
        "Thai": budoux.load_default_thai_parser,
    }
    return loaders[script]() if script in loaders else None


def _starts_phrase(words: Sequence[Word]) -> Iterator[bool]:
    """For each word but the first. Where a script has no spaces, each character is a `Word`."""
    unspaced = "".join(word.text for word in words if has_unspaced(word.text))
    parser = _phrase_parser(script_of(unspaced)) if unspaced else None
    phrases = parser.parse("".join(word.text for word in words)) if parser else []
    phrase_ends = set(itertools.accumulate(map(len, phrases)))
    word_ends = itertools.accumulate(len(word.text) for word in words[:-1])
    return (end in phrase_ends for end in word_ends)


def _cost_by_text(word: Word, following: Word, space: str, starts_phrase: bool) -> float:
    if _NEVER_LAST.search(word.text) or _NEVER_FIRST.match(following.text):
        return _GLUE
    if ends_sentence(word, following):
        return _SENTENCE
    if _ABBREVIATION.fullmatch(word.text) or word.text.lower() in _LEADING_WORDS:
        return _LEADING_WORD
    if _ENDS_CLAUSE.search(word.text):
        return _CLAUSE
    if has_unspaced(word.text) and has_unspaced(following.text):
        if space:  # as Thai marks its clauses
            return _CLAUSE
        is_loanword = _KATAKANA.fullmatch(word.text + following.text)
        return _WORD if starts_phrase and not is_loanword else _CHARACTER
    return _PHRASE if following.text.lower() in _PHRASE_OPENERS else _WORD


def break_costs(words: Sequence[Word], spaces: Sequence[str]) -> list[float]:
    """Item i is the cost of a break before word i. There is one more, for the end."""
    costs = []
    joints = zip(words[:-1], words[1:], spaces[1:], _starts_phrase(words), strict=True)
    for word, following, space, starts_phrase in joints:
        pause = min(max(following.start - word.end, 0) / _CLEAR_PAUSE_SECONDS, 1)
        cost = _cost_by_text(word, following, space, starts_phrase)
        costs.append(cost * (1 - _PAUSE_DISCOUNT * pause))
    return [0.0, *costs, 0.0]
