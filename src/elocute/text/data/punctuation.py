"""Punctuation and capitals as tags on bare words, such as `capital,` or `lower.`."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import regex

from elocute.data.example import clean_text
from elocute.data.normalizing import lower_case
from elocute.data.words import split_words
from elocute.runtime.errors import ElocuteError
from elocute.text.data.sources import lines_of, text_files
from elocute.text.data.tagged import TaggedText

# Each mark that is restored, and its name in scores.
MARKS = {
    **dict.fromkeys(",\u060c\u3001\uff0c", "comma"),
    **dict.fromkeys(".\u0964\u3002", "period"),
    **dict.fromkeys("?\u061f\uff1f", "question"),
}
_STAND_INS = {"!": ".", ";": ",", ":": ",", "\u2026": ".", "\uff01": "\u3002"}
_STAND_INS |= dict.fromkeys("\uff1a\uff1b", "\uff0c")
_TAG = re.compile(f"(lower|capital|upper)([{''.join(MARKS)}]?)")
_PUNCTUATION = r"[\p{P}--[%&#@]]"
_PARTS = regex.compile(rf"({_PUNCTUATION}*)(.*?)({_PUNCTUATION}*)", regex.V1 | regex.DOTALL)
_DETACHED_ENDING = re.compile(r" (?=['\u2019](s|t|re|ve|ll|d|m)\b|n['\u2019]t\b)")
_MOST_WORDS = 80  # in a passage, unless one sentence is longer


def split_punctuation(written: str) -> tuple[str, str, str]:
    """The punctuation before a word, the word, and the punctuation after it."""
    match = _PARTS.fullmatch(written)
    return (match[1], match[2], match[3]) if match else ("", written, "")


def spoken_form(word: str) -> str:
    """As a recogniser writes it: in small letters, and with a straight apostrophe."""
    return lower_case(word).replace("\u2019", "'")


def is_punctuation_tag(tag: str) -> bool:
    return bool(_TAG.fullmatch(tag))


def case_and_mark(tag: str) -> tuple[str, str]:
    return (tag[:-1], tag[-1]) if tag[-1] in MARKS else (tag, "")


def _case_of(word: str) -> str:
    if word.isupper() and sum(map(str.isalpha, word)) > 1:
        return "upper"
    return "capital" if word[0].isupper() else "lower"


def _mark_of(punctuation: str) -> str:
    marks = (_STAND_INS.get(character, character) for character in reversed(punctuation))
    return next((mark for mark in marks if mark in MARKS), "")


def apply_tag(word: str, tag: str) -> str:
    case, mark = case_and_mark(tag)
    cased = {"lower": word, "capital": word[:1].title() + word[1:], "upper": word.upper()}
    return cased[case] + mark


def tagged_words(text: str) -> list[tuple[str, str]]:
    """Each word as a recogniser would write it, and its tag. A mark may stand apart."""
    words: list[list[str]] = []
    for written in split_words(_DETACHED_ENDING.sub("", clean_text(text))):
        opening, word, closing = split_punctuation(written)
        if word:
            words.append([word, closing])
        elif words:
            words[-1][1] += opening
    return [(spoken_form(word), _case_of(word) + _mark_of(after)) for word, after in words]


def _sentence_ends(tags: list[str]) -> Iterator[int]:
    """A full stop before a small letter ends no sentence."""
    for end, (tag, following) in enumerate(itertools.pairwise(tags), 1):
        is_abbreviation = tag.endswith(".") and following.startswith("lower")
        if MARKS.get(tag[-1]) in ("period", "question") and not is_abbreviation:
            yield end
    yield len(tags)


def _passages(
    text: str, origin: str, document: int, random: np.random.Generator
) -> Iterator[TaggedText]:
    """Runs of whole sentences, as short and as long as utterances are."""
    tagged = tagged_words(text)
    words = [word for word, _ in tagged]
    tags = [tag for _, tag in tagged]
    start, wanted = 0, random.integers(_MOST_WORDS)
    for end in _sentence_ends(tags):
        if end - start > wanted or end == len(words) > start:
            yield TaggedText(words[start:end], tags[start:end], origin, document)
            start, wanted = end, random.integers(_MOST_WORDS)


def read_punctuated(paths: list[Path]) -> list[TaggedText]:
    """Each document's passages. A blank line ends a document."""
    random = np.random.default_rng(0)
    passages: list[TaggedText] = []
    for file in text_files(paths):
        numbered = enumerate(lines_of(file), 1)
        for _, group in itertools.groupby(numbered, lambda line: bool(line[1].strip())):
            numbers, lines = zip(*group, strict=True)
            origin = f"{file.path}:{numbers[0]}" if file.format == "plain" else str(file.path)
            # A document is known by the index of its first passage.
            passages += _passages(" ".join(lines), origin, len(passages), random)
    if not any(tag[-1] in MARKS for text in passages for tag in text.tags):
        raise ElocuteError(
            f"{', '.join(map(str, paths))}: there is no punctuation to go by; give prose"
        )
    return passages
