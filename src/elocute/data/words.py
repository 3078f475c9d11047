"""What a word is, in any script.

It is what stands between spaces. But Chinese, Japanese, Thai and their neighbours have no spaces
between words, so there each character is a word, with its marks and its punctuation.
"""

import functools
import itertools
import sys
from collections.abc import Iterable

import regex

UNSPACED = r"[[\p{L}\p{Nl}]&&[\p{scx=Han}\p{scx=Hira}\p{scx=Kana}\p{Bopomofo}\p{Yi}\p{lb=SA}]]"
_MARK = r"[\p{M}\p{Join_Control}\u0e33\u0eb3\uff9e\uff9f]"  # the last four are filed as letters
_OPENING = r"[\p{Ps}\p{Pi}]"
_CLOSING = rf"[\p{{P}}--{_OPENING}]"
_WIDE_PUNCTUATION = r"[\p{P}&&[\p{ea=W}\p{ea=F}]]"
_TIGHT = rf"(?:{UNSPACED}|{_WIDE_PUNCTUATION})"  # needs no space beside it

_ANY_UNSPACED = regex.compile(UNSPACED, regex.V1)
_WORD = regex.compile(
    rf"{_OPENING}*{UNSPACED}{_MARK}*{_CLOSING}*|(?:(?!{_OPENING}*{UNSPACED})\S)+", regex.V1
)
_NEEDLESS_SPACE = regex.compile(rf"(?<={_TIGHT}{_MARK}*) | (?={_TIGHT})", regex.V1)
_STARTS_TIGHT = regex.compile(_TIGHT, regex.V1)
_ENDS_TIGHT = regex.compile(rf"(?r){_TIGHT}{_MARK}*$", regex.V1)


def has_unspaced(text: str) -> bool:
    return not text.isascii() and bool(_ANY_UNSPACED.search(text))


def split_words(text: str) -> list[str]:
    return _WORD.findall(text) if has_unspaced(text) else text.split()


def word_spans(text: str) -> list[tuple[int, int]]:
    return [word.span() for word in _WORD.finditer(text)]


def space_between(before: str, after: str) -> str:
    is_tight = _ENDS_TIGHT.match(before) or _STARTS_TIGHT.match(after)
    return "" if is_tight else " "


def join_words(texts: Iterable[str]) -> str:
    """With a space only where the script would have one."""
    texts = list(filter(None, texts))
    joints = (space_between(before, after) + after for before, after in itertools.pairwise(texts))
    return "".join([*texts[:1], *joints])


def without_needless_spaces(text: str) -> str:
    """Some corpora space the words of Chinese and others do not, and both say the same."""
    return text if text.isascii() else _NEEDLESS_SPACE.sub("", text)


def is_mostly_unspaced(texts: Iterable[str]) -> bool:
    verdicts = [has_unspaced(word) for text in texts for word in split_words(text)]
    return 2 * sum(verdicts) > len(verdicts)


def _spelt_out(character_class: str) -> str:
    everything = "".join(map(chr, range(sys.maxunicode + 1)))
    runs = regex.findall(f"{character_class}+", everything, regex.V1)
    return "".join(run if len(run) < 3 else f"{run[0]}-{run[-1]}" for run in runs)


@functools.cache
def bare_word_pattern() -> str:
    """Matches words without their punctuation, in a syntax that any language's regexes have."""
    unspaced = _spelt_out(UNSPACED)
    marks = _spelt_out(_MARK)
    return rf"[{unspaced}][{marks}]*|(?:(?![{unspaced}])[\w'{marks}])+"
