"""Matches the words of a transcript with those that a recogniser heard."""

import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from rapidfuzz.distance import Indel, Levenshtein

_ANCHOR_WORDS = 3  # so many in a row are no accident
_PASSAGE_WORDS = 5
_LEAST_LIKENESS = 0.6  # of the letters of a passage that was only misheard
_WORDS_FOR_A_DIGIT = 2  # at most, as in "three hundred"


class Stretch(NamedTuple):
    """Words of the transcript, and those that were heard in their place."""

    written: range
    heard: range
    kind: str
    """`same`; `misheard`; `figures`, if one side has digits where the other has other words; or
    `other`, where one side has a passage that the other lacks."""


def _anchors(written: list[str], heard: list[str]) -> list[tuple[int, int, int]]:
    """The starts and the length of each long run of equal words, and then the two ends.

    They come from the longest common subsequence. An edit distance would rather give up the good
    words between a skipped passage and an added one.
    """
    blocks = Indel.opcodes(written, heard).as_matching_blocks()
    runs = [(x.a, x.b, x.size) for x in blocks if x.size >= _ANCHOR_WORDS]
    anchors = []
    done = 0, 0
    for (a, b, size), limit in itertools.pairwise([*runs, (len(written), len(heard), 0)]):
        # A run's outer words may have been matched with their twins in a skipped passage.
        while a > done[0] and b > done[1] and written[a - 1] == heard[b - 1]:
            a, b, size = a - 1, b - 1, size + 1
        while a + size < limit[0] and b + size < limit[1] and written[a + size] == heard[b + size]:
            size += 1
        anchors.append((a, b, size))
        done = a + size, b + size
    return [*anchors, (len(written), len(heard), 0)]


def count_digits(words: Iterable[str]) -> int:
    return sum(character.isdigit() for word in words for character in word)


def _unexplained(words: list[str], others: list[str]) -> int:
    """How many of the words are neither figures, nor may be the other side's figures spelt out."""
    figures = sum(count_digits([word]) > 0 for word in words)
    return len(words) - min(figures, len(others)) - _WORDS_FOR_A_DIGIT * count_digits(others)


def _is_other_passage(written: list[str], heard: list[str]) -> bool:
    if max(_unexplained(written, heard), _unexplained(heard, written)) < _PASSAGE_WORDS:
        return False
    return Indel.normalized_similarity("".join(written), "".join(heard)) < _LEAST_LIKENESS


def _equal_runs(written: list[str], heard: list[str]) -> list[tuple[int, int, int]]:
    """The starts and the length of each run that an edit distance matches, and then the two ends.

    A figure counts once for each digit. Otherwise the `one` of `nine one six nine` could as well
    be matched with a `one` that follows `9169`.
    """
    ours, theirs = (
        [place for place, word in enumerate(words) for _ in range(count_digits([word]) or 1)]
        for words in (written, heard)
    )
    opcodes = Levenshtein.opcodes([written[x] for x in ours], [heard[x] for x in theirs])
    runs = []
    done_a = done_b = 0
    for block in opcodes.as_matching_blocks()[:-1]:  # the last is empty
        a, b = ours[block.a], theirs[block.b]
        size = min(ours[block.a + block.size - 1] - a, theirs[block.b + block.size - 1] - b) + 1
        if a >= done_a and b >= done_b and written[a : a + size] == heard[b : b + size]:
            runs.append((a, b, size))
            done_a, done_b = a + size, b + size
    return [*runs, (len(written), len(heard), 0)]


def _differing(written: list[str], heard: list[str], a: int, b: int) -> Iterator[Stretch]:
    if written and heard and count_digits(written + heard):
        yield Stretch(range(a, a + len(written)), range(b, b + len(heard)), "figures")
        return
    for x in Levenshtein.opcodes(written, heard):
        spans = range(a + x.src_start, a + x.src_end), range(b + x.dest_start, b + x.dest_end)
        yield Stretch(*spans, "same" if x.tag == "equal" else "misheard")


def _between(written: list[str], heard: list[str], a: int, b: int) -> Iterator[Stretch]:
    """For the words between two anchors, which start at `a` and `b`."""
    if _is_other_passage(written, heard):
        yield Stretch(range(a, a + len(written)), range(b, b + len(heard)), "other")
        return
    done_a = done_b = 0
    for i, j, size in _equal_runs(written, heard):
        yield from _differing(written[done_a:i], heard[done_b:j], a + done_a, b + done_b)
        done_a, done_b = i + size, j + size
        if size:
            yield Stretch(range(a + i, a + done_a), range(b + j, b + done_b), "same")


def match_words(written: list[str], heard: list[str]) -> Iterator[Stretch]:
    """Stretches that cover both, in order."""
    done_a = done_b = 0
    for a, b, size in _anchors(written, heard):
        yield from _between(written[done_a:a], heard[done_b:b], done_a, done_b)
        done_a, done_b = a + size, b + size
        if size:
            yield Stretch(range(a, done_a), range(b, done_b), "same")
